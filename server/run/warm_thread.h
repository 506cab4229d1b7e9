// Runs short work on one core that stays warm.
#pragma once

#include <atomic>
#include <thread>

#include "absl/functional/function_ref.h"

namespace sparsed {

// gRPC hands each call to another of its threads, whose caches hold nothing of our code or of
// CUDA's. Those misses take several times as long as a small batch does. So while requests keep
// coming, one thread spins and runs them all. It sleeps after 2 ms without one. Thread-safe.
class WarmThread {
 public:
  WarmThread();
  ~WarmThread();

  // Returns when `work` has. The caller does it itself if the thread is asleep or busy, or if the
  // machine has no core to spare. `work` returns false if it has left a job to another thread. This
  // one then sleeps, or it could keep that thread from its core for the whole 2 ms.
  void Run(absl::FunctionRef<bool()> work);

 private:
  enum State { kAsleep, kSpinning, kClaimed, kPosted, kDone, kStopped };

  void Serve();
  bool Change(State from, State to) { return state_.compare_exchange_strong(from, to); }

  std::atomic<State> state_ = kAsleep;
  const absl::FunctionRef<bool()>* work_ = nullptr;
  bool stay_awake_ = false;  // What `work_` returned.
  std::jthread thread_;
};

}  // namespace sparsed
