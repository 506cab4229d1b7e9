#include "server/group/group.h"

#include "kernels/runtime/shortage.h"
#include "proto/cpp/errors.h"
#include "server/observe/watchdog_scope.h"

namespace sparsed {
namespace {

using std::chrono::milliseconds;

// A transport notices a dead peer at about the same time as the heartbeat, which can name it.
constexpr milliseconds kTimeToNameRank(300);

struct Release {
  struct Local {};
  absl::Status Run(Rank& rank, Local&) const {
    rank.states.erase(id);
    return absl::OkStatus();
  }

  int64_t id;
};

struct DropAllCaches {
  struct Local {};
  absl::Status Run(Rank& rank, Local&) const {
    for (const auto& [id, state] : rank.states) state->DropCaches();
    return absl::OkStatus();
  }
};

thread_local bool runs_commands = false;

}  // namespace

GroupObject::~GroupObject() { group_->Submit(Release{id_}, nullptr); }

bool IsWorthRepeating(const absl::Status& failure) { return ShortfallOf(failure).has_value(); }

std::vector<Group::Handler>& Group::Handlers() {
  static std::vector<Handler> handlers;
  return handlers;
}

int64_t Group::Register(Handler handler) {
  Handlers().push_back(handler);
  return std::ssize(Handlers()) - 1;
}

absl::StatusOr<std::shared_ptr<Group>> Group::Start(std::shared_ptr<Ranks> ranks, Device& device,
                                                    std::function<absl::Status()> peers) {
  SPARSED_ASSIGN_OR_RETURN(const auto stream, device.CreateStream());
  std::shared_ptr<Group> group(new Group(std::move(ranks), std::move(peers)));
  group->thread_ = std::thread([&group = *group, stream] { group.Work(*stream); });
  return group;
}

absl::Status Group::Health() const {
  SPARSED_RETURN_IF_ERROR(peers_());
  absl::Status own = ranks_->Health();
  if (own.ok()) return own;
  std::this_thread::sleep_for(kTimeToNameRank);
  SPARSED_RETURN_IF_ERROR(peers_());
  return own;
}

std::shared_ptr<const GroupObject> Group::NewObject() {
  return std::make_shared<GroupObject>(shared_from_this(), ++last_id_);
}

Group::Pending Group::Enqueue(const Envelope& envelope, std::shared_ptr<void> local) {
  Job job{envelope, std::move(local), ChargeTo::current()};
  Pending pending = job.outcome.get_future();
  const std::lock_guard lock(mutex_);
  if (closed_) {
    job.outcome.set_value(Error(v1::ERROR_REASON_SHUTTING_DOWN, "the server is stopping"));
    return pending;
  }
  closed_ = envelope.handler == kStop;
  queue_.push_back(std::move(job));
  queued_.notify_one();
  return pending;
}

Group::Job Group::Dequeue() {
  std::unique_lock lock(mutex_);
  queued_.wait(lock, [&] { return !queue_.empty(); });
  Job job = std::move(queue_.front());
  queue_.pop_front();
  return job;
}

std::optional<absl::Status> Group::Poll(const Pending& pending,
                                        std::chrono::microseconds patience) const {
  const bool ended = pending.wait_for(patience) == std::future_status::ready;
  if (ended && !absl::IsUnavailable(pending.get())) return pending.get();
  if (absl::Status health = Health(); !health.ok()) return health;
  return ended ? std::optional(pending.get()) : std::nullopt;
}

absl::Status Group::Wait(const Pending& pending) const {
  const WatchdogScope other_work(/*on=*/false);
  while (true) {
    if (std::optional<absl::Status> outcome = Poll(pending, milliseconds(100))) return *outcome;
  }
}

int64_t Group::cache_bytes() const { return runs_commands ? 0 : cache_bytes_.load(); }

absl::Status Group::DropCaches() { return Wait(Submit(DropAllCaches{}, nullptr)); }

absl::Status Group::Stop() {
  const Pending stop = Enqueue({kStop}, nullptr);
  // Once they have the command the others exit, which is then no failure.
  if (absl::Status status = Wait(stop); !status.ok() && !stopped_) return status;
  thread_.join();
  return absl::OkStatus();
}

void Group::Work(Stream& stream) {
  const FreeOn free_on(stream);
  runs_commands = true;
  Rank rank{*ranks_, stream};
  while (!stopped_ && ranks_->Health().ok()) {
    Job job = ranks_->rank() == 0 ? Dequeue() : Job();
    absl::Status outcome = Execute(job, rank);
    job.local.reset();
    job.account.reset();
    job.outcome.set_value(std::move(outcome));
  }
}

absl::Status Group::Execute(Job& job, Rank& rank) {
  Envelope& envelope = job.envelope;
  SPARSED_RETURN_IF_ERROR(ranks_->Announce(std::as_writable_bytes(std::span(&envelope, 1))));
  if (envelope.handler == kStop) {
    stopped_ = true;
    return absl::OkStatus();
  }
  const ChargeTo charge_to(job.account);
  const WatchdogScope watch;
  absl::Status outcome = Handlers().at(envelope.handler)(envelope, rank, job.local.get());
  outcome.Update(rank.stream.Synchronize());
  // A rank that is slow, or hangs, answers to its own watchdog.
  const WatchdogScope others(/*on=*/false);
  outcome = ranks_->Conclude(outcome);
  int64_t cached = 0;
  for (const auto& [id, state] : rank.states) {
    if (IsWorthRepeating(outcome)) state->DropCaches();
    cached += state->cache_bytes();
  }
  cache_bytes_ = cached;
  return outcome;
}

}  // namespace sparsed
