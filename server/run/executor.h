// Runs batches and transfers on the device, off the threads that serve calls.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>

#include "server/memory/reclaimer.h"
#include "server/run/caller.h"
#include "server/run/coalescer.h"
#include "server/run/fair_limit.h"
#include "server/run/idempotency_cache.h"
#include "server/run/progress_board.h"
#include "server/run/scheduler.h"
#include "server/run/warm_thread.h"

namespace sparsed {

// A smaller reply is never refused for lack of room.
inline constexpr int64_t kLargeReply = 64 << 10;

struct ExecutorOptions {
  // Lets the SpMVs of requests that wait on the same matrix run as one group.
  bool coalesce = true;
};

// Thread-safe, and no call waits for other work. The destructor waits for all work, so call Stop
// first.
class Executor {
 public:
  static absl::StatusOr<std::unique_ptr<Executor>> Start(std::shared_ptr<Device> device,
                                                         std::shared_ptr<Reclaimer> reclaimer,
                                                         const Limits& limits,
                                                         const ExecutorOptions& options = {});

  // By the time of the reply, the batch has given back all that it held. Waking a worker takes
  // as long as most kernels do, so a short batch that has the server to itself starts in this call.
  Cancel Execute(const std::shared_ptr<const v1::ExecuteRequest>& request, const Caller& caller,
                 OnReply on_reply);

  // Runs `work`, which calls Execute, and waits for it. While nothing else is queued, it runs on
  // the warm thread, so it should include as much of the request's handling as it can.
  void RunWarm(absl::FunctionRef<void()> work);

  v1::GetProgressResponse Progress(const std::string& request_id, const Caller& caller) const;

  // May block, to make room.
  absl::StatusOr<v1::PrepareResponse> Prepare(const v1::PrepareRequest& request,
                                              const Caller& caller);

  // Calls `work` on a thread that may block, with a stream that no batch uses, so that copies
  // overlap kernels. It waits for the stream before it returns. `bytes` is what the request holds
  // until then. Leave it out for work that only frees things, which is never refused. If this
  // fails, `work` is never called.
  absl::Status Transfer(const Caller& caller, std::optional<int64_t> bytes,
                        std::function<void(Stream&)> work);

  // A client need not read its replies, so large ones that are still on their way have a bound of
  // their own. Execute checks it; whoever sends a reply holds its bytes until they are gone.
  absl::Status CheckRoomForReply(const Caller& caller, int64_t bytes) const;
  FairLimit::Hold HoldReply(const Caller& caller, int64_t bytes) {
    return unsent_bytes_.Take(caller, bytes);
  }

  // Refuses new batches. At `deadline` it ends those that still run, and refuses transfers too.
  void Stop(Clock::time_point deadline) { stop_at_ = deadline; }
  // Fails once it refuses new batches.
  absl::Status CheckOpen() const;
  // Whether no batch or transfer is waiting or running, and no large reply is on its way.
  bool idle() const { return queued() == 0 && transferring_ == 0 && unsent_bytes_.used() == 0; }

  // Ends all work with ERROR_REASON_DEVICE_LOST, and refuses more. A batch that meets a fatal error
  // of the device does this itself.
  void LoseDevice(std::string_view cause);
  // Fails from then on.
  absl::Status CheckDevice() const;

  // Call it now and then.
  void Expire();

  int64_t queued() const { return queued_requests_.used(); }
  int64_t reclaimable_bytes() const { return reclaimer_->products().CountReclaimable(); }

 private:
  struct Job;
  using Place = std::pair<FairLimit::Hold, FairLimit::Hold>;

  Executor(std::shared_ptr<Device> device, std::shared_ptr<Reclaimer> reclaimer,
           const Limits& limits)
      : limits_(limits), device_(std::move(device)), reclaimer_(std::move(reclaimer)) {}

  IdempotencyCache& IdempotencyCacheOf(const Caller& caller);
  // A place in the queue, for as long as the result is held.
  absl::StatusOr<Place> Enter(const Caller& caller, int64_t bytes);
  absl::StatusOr<Cancel> Admit(const std::shared_ptr<const v1::ExecuteRequest>& request,
                               const Caller& caller, OnReply on_reply);
  // Whether the thread that brought the job may run it.
  bool MayRunAtOnce(Job& job) const;
  Scheduler::Ticket Submit(const std::shared_ptr<Job>& job, const std::string& client, bool brief,
                           std::optional<Coalescer::Request> request);
  absl::Status CheckMayGoOn(const Job& job) const;
  std::optional<Reply> RunSlice(Job& job, Streams streams) const;
  // Runs a slice, and replies if that was the last.
  bool Advance(Job& job, Streams streams);

  const Limits limits_;
  const std::shared_ptr<Device> device_;
  const std::shared_ptr<Reclaimer> reclaimer_;
  std::mutex idempotency_mutex_;
  std::map<const Store*, IdempotencyCache> idempotency_;
  ProgressBoard progress_;
  FairLimit queued_requests_{limits_.queued_requests};
  FairLimit queued_bytes_{limits_.queued_bytes};
  FairLimit unsent_bytes_{limits_.queued_bytes};
  std::atomic<int64_t> transferring_ = 0;
  std::atomic<Clock::time_point> stop_at_ = Clock::time_point::max();
  std::once_flag losing_;
  absl::Status loss_;  // Written before `lost_`.
  std::atomic<bool> lost_ = false;
  // For whoever holds the only place in the queue.
  std::vector<std::shared_ptr<Stream>> lone_streams_;
  WarmThread warm_thread_;
  std::unique_ptr<Coalescer> coalescer_;  // Null if coalescing is off.
  std::unique_ptr<Scheduler> batches_;
  std::unique_ptr<Scheduler> transfers_;
};

}  // namespace sparsed
