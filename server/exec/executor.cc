#include "server/exec/executor.h"

#include "server/exec/batch.h"

namespace sparsed {
namespace {

// A new request waits for a worker, and more of them would only make each one's slices longer. All
// the streams together stay within the GPU's 32 hardware queues.
constexpr int kBatchThreads = 4;
constexpr int kTransferThreads = 8;

absl::Status ShuttingDown() {
  return Error(v1::ERROR_REASON_SHUTTING_DOWN, "the server is stopping");
}

}  // namespace

struct Executor::Job {
  std::shared_ptr<void> place;
  std::unique_ptr<Batch> batch;
  std::optional<ProgressBoard::Line> progress;
  Clock::time_point deadline;
  bool has_own_deadline = false;
  OnReply on_reply;
  std::atomic<bool> cancelled = false;
};

absl::StatusOr<std::unique_ptr<Executor>> Executor::Start(std::shared_ptr<Device> device,
                                                          Store& store,
                                                          const ExecutorOptions& options) {
  // A worker's first stream is for brief batches, which so pass the large kernels of others.
  std::vector<Priority> lanes(1 + (device->backend() == Backend::kCuda ? kLanes : 1));
  lanes.front() = Priority::kUrgent;
  std::unique_ptr<Executor> executor(new Executor(std::move(device), store, options));
  Device& own = *executor->device_;
  SPARSED_ASSIGN_OR_RETURN(executor->batches_, Scheduler::Start(own, kBatchThreads, lanes));
  SPARSED_ASSIGN_OR_RETURN(executor->transfers_,
                           Scheduler::Start(own, kTransferThreads, {Priority::kNormal}));
  SPARSED_ASSIGN_OR_RETURN(executor->products_, ProductCache::Create(own));
  SPARSED_ASSIGN_OR_RETURN(executor->lone_stream_, own.CreateStreamWith(Priority::kUrgent));
  return executor;
}

Cancel Executor::Execute(const std::shared_ptr<const v1::ExecuteRequest>& request,
                         const Caller& caller, OnReply on_reply) {
  const auto admit = [&](const OnReply& reply_to) {
    absl::StatusOr<Cancel> cancel;
    const auto work = [&] {
      cancel = Admit(request, caller, reply_to);
      return queued_requests_ == 0;
    };
    queued_requests_ == 0 ? warm_thread_.Run(work) : void(work());
    return cancel;
  };
  if (!request->request_id().empty()) {
    // Each caller gets a copy of the reply, and one that is refused can ask for it again.
    const auto if_room = [this, on_reply = std::move(on_reply)](Reply reply) {
      const absl::Status room = CheckRoomForReply(reply.ok() ? reply->ByteSizeLong() : 0);
      on_reply(room.ok() ? std::move(reply) : room);
    };
    return replays_.Run(*request, if_room, admit);
  }
  absl::StatusOr<Cancel> cancel = admit(on_reply);
  if (cancel.ok()) return *std::move(cancel);
  on_reply(cancel.status());
  return [] {};
}

absl::StatusOr<std::string> Executor::Prepare(const v1::PrepareRequest& request) {
  SPARSED_ASSIGN_OR_RETURN(auto prepared,
                           Prepared::Create(request.steps(), request.inputs(), store_, device_));
  return store_.Hold(std::move(prepared), request.session());
}

absl::Status Executor::Transfer(const std::string& peer, std::optional<int64_t> bytes,
                                std::function<void(Stream&)> work) {
  std::shared_ptr<void> place;
  if (bytes) {
    SPARSED_ASSIGN_OR_RETURN(place, Enter(*bytes));
  }
  transfers_->Submit(
      peer, /*brief=*/false,
      [place = std::move(place), work = std::move(work)](Lanes lanes) mutable {
        place.reset();  // The work may reply, and its client may then queue more at once.
        work(*lanes[0]);
        return true;
      });
  return absl::OkStatus();
}

absl::Status Executor::CheckRoomForReply(int64_t bytes) const {
  const int64_t limit = store_.limits().queued_bytes;
  if (bytes < kLargeReply || *unsent_bytes_ == 0 || *unsent_bytes_ + bytes <= limit)
    return absl::OkStatus();
  return Error(v1::ERROR_REASON_QUEUE_FULL,
               "replies that clients have yet to read may hold {} in all (--max-queued-bytes)",
               FormatBytes(limit));
}

std::shared_ptr<void> Executor::HoldReply(int64_t bytes) {
  *unsent_bytes_ += bytes;
  return {nullptr, [unsent = unsent_bytes_, bytes](void*) { *unsent -= bytes; }};
}

absl::StatusOr<std::shared_ptr<void>> Executor::Enter(int64_t bytes) {
  if (stop_at_.load() != Clock::time_point::max()) return ShuttingDown();
  const int64_t requests = ++queued_requests_;
  const int64_t all_bytes = queued_bytes_ += bytes;
  std::shared_ptr<void> place(nullptr, [this, bytes](void*) {
    queued_bytes_ -= bytes;
    --queued_requests_;
  });
  const Limits& limits = store_.limits();
  if (requests > limits.queued_requests) {
    return Error(v1::ERROR_REASON_QUEUE_FULL, "{} requests are queued (--max-queued-requests)",
                 limits.queued_requests);
  }
  if (all_bytes > limits.queued_bytes) {
    return Error(v1::ERROR_REASON_QUEUE_FULL,
                 "queued requests may hold {} in all (--max-queued-bytes)",
                 FormatBytes(limits.queued_bytes));
  }
  return place;
}

absl::StatusOr<Cancel> Executor::Admit(const std::shared_ptr<const v1::ExecuteRequest>& request,
                                       const Caller& caller, OnReply on_reply) {
  const auto job = std::make_shared<Job>();
  const std::string client = request->session().empty() ? caller.peer : request->session();
  SPARSED_ASSIGN_OR_RETURN(job->place, Enter(static_cast<int64_t>(request->ByteSizeLong())));
  SPARSED_ASSIGN_OR_RETURN(job->batch, Batch::Admit(request, store_, *products_));
  job->deadline = Clock::now() + std::chrono::seconds(store_.limits().run_seconds);
  // A retry may join with a later deadline. Each caller then leaves at its own, by cancelling.
  job->has_own_deadline =
      caller.deadline && (request->request_id().empty() || *caller.deadline > job->deadline);
  if (job->has_own_deadline) job->deadline = *caller.deadline;
  job->on_reply = std::move(on_reply);
  if (!request->request_id().empty()) job->progress.emplace(progress_, request->request_id());

  const bool brief = job->batch->IsBrief();
  if (brief && queued_requests_ == 1 && Advance(*job, {&lone_stream_, 1})) return Cancel([] {});
  const auto work = [this, job, brief](Lanes lanes) {
    return Advance(*job, brief ? lanes.first(1) : lanes.subspan(1));
  };
  const auto task = batches_->Submit(client, brief, work, SharingOf(*job));
  return [this, job, task] {
    job->cancelled = true;
    batches_->Expedite(task);
  };
}

std::optional<Sharing> Executor::SharingOf(Job& job) const {
  std::optional<Sharing> sharing = options_.coalesce ? job.batch->HowToShare() : std::nullopt;
  if (!sharing) return sharing;
  sharing->take_part = [this, &job, take_part = sharing->take_part](SharedPass& pass) {
    if (CheckMayGoOn(job).ok()) take_part(pass);
  };
  return sharing;
}

bool Executor::Advance(Job& job, Lanes lanes) const {
  std::optional<Reply> reply = RunSlice(job, lanes);
  if (!reply) return false;
  job.progress.reset();
  job.batch.reset();
  job.place.reset();
  std::exchange(job.on_reply, nullptr)(*std::move(reply));
  return true;
}

absl::Status Executor::CheckMayGoOn(const Job& job) const {
  const Clock::time_point now = Clock::now();
  if (now >= stop_at_.load()) return ShuttingDown();
  if (now >= job.deadline && job.has_own_deadline) {
    return Error(v1::ERROR_REASON_DEADLINE_EXCEEDED, "the deadline passed; nothing was published");
  }
  if (now >= job.deadline) {
    return Error(v1::ERROR_REASON_DEADLINE_EXCEEDED,
                 "a batch without a deadline may run for {} s (--max-run-seconds)",
                 store_.limits().run_seconds);
  }
  if (job.cancelled) return Error(v1::ERROR_REASON_CANCELLED, "cancelled; nothing was published");
  return absl::OkStatus();
}

std::optional<Reply> Executor::RunSlice(Job& job, Lanes lanes) const {
  const FreeOn free_on(*lanes[0]);
  SPARSED_RETURN_IF_ERROR(CheckMayGoOn(job));
  SPARSED_ASSIGN_OR_RETURN(const bool done, job.batch->RunSlice(lanes));
  SPARSED_RETURN_IF_ERROR(CheckMayGoOn(job));
  if (!done && job.progress) job.progress->Write(job.batch->Progress());
  if (!done) return std::nullopt;
  SPARSED_RETURN_IF_ERROR(CheckRoomForReply(job.batch->reply_bytes()));
  return job.batch->Finish(*lanes[0]);
}

}  // namespace sparsed
