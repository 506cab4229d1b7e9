// Runs batches and transfers on the device, off the threads that serve calls.
#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <string>

#include "server/exec/progress_board.h"
#include "server/exec/replays.h"
#include "server/exec/scheduler.h"
#include "server/exec/warm_thread.h"
#include "server/store/product_cache.h"
#include "server/store/store.h"

namespace sparsed {

// A smaller reply is never refused for lack of room.
inline constexpr int64_t kLargeReply = 64 << 10;

struct Caller {
  // Tells clients apart, for fairness, where a request has no session.
  std::string peer;
  std::optional<Clock::time_point> deadline;
};

struct ExecutorOptions {
  // Lets requests that wait on the same matrix share a pass over it.
  bool coalesce = true;
};

// Thread-safe, and no call waits for other work. The destructor waits for all work, so call Stop
// first.
class Executor {
 public:
  static absl::StatusOr<std::unique_ptr<Executor>> Start(std::shared_ptr<Device> device,
                                                         Store& store,
                                                         const ExecutorOptions& options = {});

  // By the time of the reply, the batch has given back all that it held. Waking a worker takes
  // longer than a brief batch does, so one that has the server to itself runs within this call.
  Cancel Execute(const std::shared_ptr<const v1::ExecuteRequest>& request, const Caller& caller,
                 OnReply on_reply);

  v1::GetProgressResponse Progress(const std::string& request_id) const {
    return progress_.Read(request_id);
  }

  absl::StatusOr<std::string> Prepare(const v1::PrepareRequest& request);

  // Calls `work` on a thread that may block, with a stream that no batch uses, so that copies
  // overlap kernels. It waits for the stream before it returns. `bytes` is what the request holds
  // until then. Work without it only frees things, and is never refused. If this fails, `work` is
  // never called.
  absl::Status Transfer(const std::string& peer, std::optional<int64_t> bytes,
                        std::function<void(Stream&)> work);

  // A client need not read its replies, so large ones that are still on their way have a bound of
  // their own. Execute checks it; whoever sends a reply holds its bytes until they are gone.
  absl::Status CheckRoomForReply(int64_t bytes) const;
  std::shared_ptr<void> HoldReply(int64_t bytes);

  // Refuses new work, and ends the batches that are still running at `deadline`.
  void Stop(Clock::time_point deadline) { stop_at_ = deadline; }

  // Call it now and then.
  void Expire() { replays_.Expire(); }

  int64_t queued() const { return queued_requests_; }
  int64_t reclaimable_bytes() const { return products_->CountReclaimable(INT64_MAX); }

 private:
  struct Job;

  Executor(std::shared_ptr<Device> device, Store& store, const ExecutorOptions& options)
      : options_(options), device_(std::move(device)), store_(store), replays_(store.limits()) {}

  // A place in the queue, for as long as the result is held.
  absl::StatusOr<std::shared_ptr<void>> Enter(int64_t bytes);
  absl::StatusOr<Cancel> Admit(const std::shared_ptr<const v1::ExecuteRequest>& request,
                               const Caller& caller, OnReply on_reply);
  std::optional<Sharing> SharingOf(Job& job);
  absl::Status CheckMayGoOn(const Job& job) const;
  std::optional<Reply> RunSlice(Job& job, Lanes lanes) const;
  // Runs a slice, and replies if that was the last.
  bool Advance(Job& job, Lanes lanes) const;

  const ExecutorOptions options_;
  const std::shared_ptr<Device> device_;
  Store& store_;
  std::shared_ptr<ProductCache> products_;
  Replays replays_;
  ProgressBoard progress_;
  std::atomic<int64_t> queued_requests_ = 0;
  std::atomic<int64_t> queued_bytes_ = 0;
  std::atomic<int64_t> sharing_bytes_ = 0;
  // gRPC may let go of a reply after the executor is gone.
  const std::shared_ptr<std::atomic<int64_t>> unsent_bytes_ =
      std::make_shared<std::atomic<int64_t>>();
  std::atomic<Clock::time_point> stop_at_ = Clock::time_point::max();
  std::shared_ptr<Stream> lone_stream_;  // For whoever holds the only place in the queue.
  WarmThread warm_thread_;
  std::unique_ptr<Scheduler> batches_;
  std::unique_ptr<Scheduler> transfers_;
};

}  // namespace sparsed
