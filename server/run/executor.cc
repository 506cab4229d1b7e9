#include "server/run/executor.h"

#include "kernels/core/parallel.h"
#include "server/observe/meters.h"
#include "server/observe/range.h"
#include "server/observe/watchdog_scope.h"
#include "server/run/batch.h"

namespace sparsed {
namespace {

// More workers would share the same GPU, so each slice would only take longer. All the streams
// together stay within the GPU's 32 hardware queues.
constexpr int kBatchThreads = 4;
constexpr int kTransferThreads = 8;
constexpr size_t kLoneStreams = 4;

// With less than this to spare, even a brief batch may have to wait for an object to spill.
constexpr int64_t kRoomToBeBrief = 64 << 20;

Streams StreamsFor(bool brief, Streams all) { return brief ? all.first(1) : all.subspan(1); }

absl::Status ShuttingDown() {
  return Error(v1::ERROR_REASON_SHUTTING_DOWN, "the server is stopping");
}

const char* ShareOf(const Caller& caller) {
  return caller.has_rivals ? ", and one namespace gets half of what the others leave" : "";
}

// A parsed request with many small fields takes far more memory than it did on the wire. Measuring
// that takes longer than running a small request, so a small one counts as its wire size.
int64_t BytesHeldBy(const v1::ExecuteRequest& request) {
  constexpr size_t kSmall = 4 << 10;
  const size_t on_wire = request.ByteSizeLong();
  return static_cast<int64_t>(on_wire <= kSmall ? on_wire : request.SpaceUsedLong());
}

// A namespace's name has no slash.
std::string InNamespace(const std::string& request_id, const Caller& caller) {
  return caller.store->space() + "/" + request_id;
}

}  // namespace

struct Executor::Job {
  // Only the first call counts.
  void EndQueueWait(Clock::time_point now) {
    if (queued_at) meter->CountWait(now - *std::exchange(queued_at, std::nullopt));
  }

  const observe::OperationMeter* meter = nullptr;
  std::optional<Clock::time_point> queued_at;
  Caller caller;
  Place place;
  std::unique_ptr<Batch> batch;
  std::optional<ProgressBoard::Entry> progress;
  Clock::time_point deadline;
  bool has_own_deadline = false;
  bool checks_reply_room = true;  // Once it has run.
  OnReply on_reply;
  std::atomic<bool> cancelled = false;
};

absl::StatusOr<std::unique_ptr<Executor>> Executor::Start(std::shared_ptr<Device> device,
                                                          std::shared_ptr<Reclaimer> reclaimer,
                                                          const Limits& limits,
                                                          const ExecutorOptions& options) {
  // A worker's first stream is for brief batches, which then overtake the large kernels of others.
  std::vector<Priority> priorities(1 + (device->backend() == Backend::kCuda ? kMaxStreams : 1));
  priorities.front() = Priority::kUrgent;
  std::unique_ptr<Executor> executor(new Executor(std::move(device), std::move(reclaimer), limits));
  Device& own = *executor->device_;
  SPARSED_ASSIGN_OR_RETURN(executor->batches_, Scheduler::Start(own, kBatchThreads, priorities));
  if (options.coalesce) {
    executor->coalescer_ =
        std::make_unique<Coalescer>(*executor->batches_, kBatchThreads, own.budget());
  }
  SPARSED_ASSIGN_OR_RETURN(executor->transfers_,
                           Scheduler::Start(own, kTransferThreads, {Priority::kNormal}));
  for (const Priority priority :
       std::span(priorities).first(std::min(kLoneStreams, priorities.size()))) {
    SPARSED_ASSIGN_OR_RETURN(executor->lone_streams_.emplace_back(),
                             own.CreateStreamWith(priority));
  }
  return executor;
}

Cancel Executor::Execute(const std::shared_ptr<const v1::ExecuteRequest>& request,
                         const Caller& caller, OnReply on_reply) {
  const auto admit = [&](OnReply reply_to) {
    absl::StatusOr<Cancel> cancel = Admit(request, caller, std::move(reply_to));
    if (!cancel.ok())
      observe::OperationMeter::Of(v1::Step::OPERATION_NOT_SET).CountBatch(/*failed=*/true);
    return cancel;
  };
  if (!request->request_id().empty()) {
    // Each caller gets a copy of the reply, and one that is refused can ask for it again.
    auto if_room = [this, caller, on_reply = std::move(on_reply)](Reply reply) {
      const absl::Status room = CheckRoomForReply(caller, reply.ok() ? reply->ByteSizeLong() : 0);
      on_reply(room.ok() ? std::move(reply) : room);
    };
    return IdempotencyCacheOf(caller).Run(*request, std::move(if_room), admit);
  }
  absl::StatusOr<Cancel> cancel = admit(on_reply);
  if (cancel.ok()) return *std::move(cancel);
  on_reply(cancel.status());
  return [] {};
}

void Executor::RunWarm(absl::FunctionRef<void()> work) {
  if (queued() > 0) return work();
  warm_thread_.Run([&] {
    work();
    return queued() == 0;
  });
}

v1::GetProgressResponse Executor::Progress(const std::string& request_id,
                                           const Caller& caller) const {
  return progress_.Read(InNamespace(request_id, caller));
}

absl::StatusOr<v1::PrepareResponse> Executor::Prepare(const v1::PrepareRequest& request,
                                                      const Caller& caller) {
  v1::PrepareResponse response;
  SPARSED_ASSIGN_OR_RETURN(auto prepared, Prepared::Create(request.steps(), request.inputs(),
                                                           caller, device_, response));
  SPARSED_ASSIGN_OR_RETURN(*response.mutable_prepared(),
                           caller.store->Hold(std::move(prepared), request.session()));
  return response;
}

absl::Status Executor::Transfer(const Caller& caller, std::optional<int64_t> bytes,
                                std::function<void(Stream&)> work) {
  Place place;
  if (bytes) {
    SPARSED_RETURN_IF_ERROR(CheckDevice());
    if (Clock::now() >= stop_at_.load()) return ShuttingDown();
    SPARSED_ASSIGN_OR_RETURN(place, Enter(caller, *bytes));
  }
  ++transferring_;
  transfers_->Submit(
      caller.peer, /*brief=*/false,
      [this, place = std::move(place), work = std::move(work)](Streams streams) mutable {
        place = {};  // The work may reply, and its client may then queue more at once.
        const observe::Range range("transfer");
        work(*streams[0]);
        --transferring_;
        return Scheduler::kFinished;
      });
  return absl::OkStatus();
}

absl::Status Executor::CheckOpen() const {
  SPARSED_RETURN_IF_ERROR(CheckDevice());
  return stop_at_.load() == Clock::time_point::max() ? absl::OkStatus() : ShuttingDown();
}

void Executor::LoseDevice(std::string_view cause) {
  std::call_once(losing_, [&] {
    loss_ = Error(v1::ERROR_REASON_DEVICE_LOST, "the device is lost, and the server is exiting: {}",
                  cause);
    lost_ = true;
  });
}

absl::Status Executor::CheckDevice() const { return lost_ ? loss_ : absl::OkStatus(); }

absl::Status Executor::CheckRoomForReply(const Caller& caller, int64_t bytes) const {
  if (bytes < kLargeReply || unsent_bytes_.used() == 0 || unsent_bytes_.HasRoom(caller, bytes))
    return absl::OkStatus();
  return Error(v1::ERROR_REASON_QUEUE_FULL,
               "replies that clients have yet to read may hold {} in all{} (--max-queued-bytes)",
               FormatBytes(limits_.queued_bytes), ShareOf(caller));
}

void Executor::Expire() {
  const std::lock_guard lock(idempotency_mutex_);
  for (auto& [store, cache] : idempotency_) cache.Expire();
}

IdempotencyCache& Executor::IdempotencyCacheOf(const Caller& caller) {
  const std::lock_guard lock(idempotency_mutex_);
  return idempotency_.try_emplace(caller.store, limits_).first->second;
}

absl::StatusOr<Executor::Place> Executor::Enter(const Caller& caller, int64_t bytes) {
  std::optional<FairLimit::Hold> request = queued_requests_.TryTake(caller, 1);
  if (!request) {
    return Error(v1::ERROR_REASON_QUEUE_FULL, "{} requests may be queued{} (--max-queued-requests)",
                 limits_.queued_requests, ShareOf(caller));
  }
  std::optional<FairLimit::Hold> room = queued_bytes_.TryTake(caller, bytes);
  if (!room) {
    return Error(v1::ERROR_REASON_QUEUE_FULL,
                 "queued requests may hold {} in all{} (--max-queued-bytes)",
                 FormatBytes(limits_.queued_bytes), ShareOf(caller));
  }
  return Place{*std::move(request), *std::move(room)};
}

absl::StatusOr<Cancel> Executor::Admit(const std::shared_ptr<const v1::ExecuteRequest>& request,
                                       const Caller& caller, OnReply on_reply) {
  if (!request->drop().empty()) {
    SPARSED_RETURN_IF_ERROR(caller.CheckRole(v1::ROLE_WRITE, "drop objects"));
    for (const std::string& handle : request->drop()) caller.store->Drop(handle);
  }
  SPARSED_RETURN_IF_ERROR(CheckOpen());
  const auto job = std::make_shared<Job>();
  const std::string client = request->session().empty() ? caller.peer : request->session();
  SPARSED_ASSIGN_OR_RETURN(job->place, Enter(caller, BytesHeldBy(*request)));
  SPARSED_ASSIGN_OR_RETURN(job->batch, Batch::Admit(request, caller, *reclaimer_));
  // Clients retry after QUEUE_FULL, so a batch that must not run twice is refused before it runs.
  if (job->batch->overwrites_operand() && job->batch->ReturnsAnything()) {
    SPARSED_RETURN_IF_ERROR(CheckRoomForReply(caller, kLargeReply));
  }
  // With a request_id, Execute checks the room for each caller's copy. A refusal from the run
  // itself would be stored as its reply.
  job->checks_reply_room = request->request_id().empty() && !job->batch->overwrites_operand();
  job->caller = caller;
  job->meter = &observe::OperationMeter::Of(job->batch->checked().main_operation);
  job->queued_at = Clock::now();
  job->deadline = *job->queued_at + std::chrono::seconds(limits_.run_seconds);
  // A retry may join with a later deadline. Each caller then leaves at its own, by cancelling.
  job->has_own_deadline =
      caller.deadline && (request->request_id().empty() || *caller.deadline > job->deadline);
  if (job->has_own_deadline) job->deadline = *caller.deadline;
  job->on_reply = std::move(on_reply);

  const bool brief = job->batch->IsBrief();
  // On the CPU a short batch may take seconds, in which this thread would miss a cancellation.
  const bool quick = brief || (device_->backend() == Backend::kCuda && job->batch->IsShort());
  std::optional<Coalescer::Request> product;
  if (quick && MayRunAtOnce(*job)) {
    const WatchdogScope watch;
    if (Advance(*job, StreamsFor(brief, lone_streams_))) return Cancel([] {});
  } else if (coalescer_ != nullptr) {  // Only a batch that has not begun can join a group.
    product = coalescer_->Admit(*job->batch);
  }
  if (!request->request_id().empty()) {
    job->progress.emplace(progress_, InNamespace(request->request_id(), caller));
  }
  return [this, job, ticket = Submit(job, client, brief, std::move(product))] {
    job->cancelled = true;
    batches_->Expedite(ticket);
  };
}

bool Executor::MayRunAtOnce(Job& job) const {
  const MemoryBudget& budget = device_->budget();
  const int64_t to_spare = budget.limit() - budget.used() - job.batch->moved_bytes();
  const bool may_spill = reclaimer_->host().limit() > 0 && to_spare < kRoomToBeBrief;
  return queued() == 1 && !may_spill && job.batch->TryGetReady();
}

Scheduler::Ticket Executor::Submit(const std::shared_ptr<Job>& job, const std::string& client,
                                   bool brief, std::optional<Coalescer::Request> request) {
  const auto work = [this, job, brief](Streams streams) {
    const bool finished = Advance(*job, StreamsFor(brief, streams));
    return finished ? Scheduler::kFinished : Scheduler::kYielded;
  };
  if (!request) return batches_->Submit(client, brief, work);
  request->wanted = [this, &job = *job] { return CheckMayGoOn(job).ok(); };
  request->begin = [&job = *job, begin = std::move(request->begin)](Stream& stream) {
    job.EndQueueWait(Clock::now());
    return begin(stream);
  };
  return coalescer_->Submit(client, *std::move(request), work);
}

bool Executor::Advance(Job& job, Streams streams) {
  const observe::Range range("slice");
  const Clock::time_point start = Clock::now();
  job.EndQueueWait(start);
  std::optional<Reply> reply = RunSlice(job, streams);
  job.meter->CountWork(Clock::now() - start);
  if (!reply) return false;
  job.meter->CountBatch(/*failed=*/!reply->ok());
  if (absl::IsUnavailable(reply->status()) &&
      ReasonOf(reply->status()) == v1::ERROR_REASON_UNSPECIFIED) {
    LoseDevice(std::string(reply->status().message()));
    reply = loss_;
  }
  job.progress.reset();
  job.batch.reset();
  job.place = {};
  std::exchange(job.on_reply, nullptr)(*std::move(reply));
  return true;
}

absl::Status Executor::CheckMayGoOn(const Job& job) const {
  SPARSED_RETURN_IF_ERROR(CheckDevice());
  const Clock::time_point now = Clock::now();
  if (now >= stop_at_.load()) return ShuttingDown();
  if (now >= job.deadline && job.has_own_deadline) {
    return Error(v1::ERROR_REASON_DEADLINE_EXCEEDED, "the deadline passed; nothing was published");
  }
  if (now >= job.deadline) {
    return Error(v1::ERROR_REASON_DEADLINE_EXCEEDED,
                 "a batch without a deadline may run for {} s (--max-run-seconds)",
                 limits_.run_seconds);
  }
  if (job.cancelled) return Error(v1::ERROR_REASON_CANCELLED, "cancelled; nothing was published");
  return absl::OkStatus();
}

std::optional<Reply> Executor::RunSlice(Job& job, Streams streams) const {
  const FreeOn free_on(*streams[0]);
  SPARSED_RETURN_IF_ERROR(CheckMayGoOn(job));
  const auto may_go_on = [&] { return CheckMayGoOn(job); };
  SPARSED_ASSIGN_OR_RETURN(const bool done, [&] {
    const InterruptWhen interruption(may_go_on);
    return job.batch->RunSlice(streams);
  }());
  SPARSED_RETURN_IF_ERROR(CheckMayGoOn(job));
  if (!done && job.progress) job.progress->Write(job.batch->Progress());
  if (!done) return std::nullopt;
  if (job.checks_reply_room)
    SPARSED_RETURN_IF_ERROR(CheckRoomForReply(job.caller, job.batch->reply_bytes()));
  return job.batch->Finish(*streams[0], may_go_on);
}

}  // namespace sparsed
