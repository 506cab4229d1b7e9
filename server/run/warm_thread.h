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

  // Runs `work` and waits for it. The caller runs it itself if the thread is asleep or busy, or if
  // the machine has no core to spare. `work` returns false if it has queued a job for a worker. The
  // thread then sleeps, since spinning could keep that worker off its core for the whole 2 ms.
  void Run(absl::FunctionRef<bool()> work);

 private:
  // A caller takes it from kSpinning through kClaimed to kPosted, and the thread on to kDone.
  enum State { kAsleep, kSpinning, kClaimed, kPosted, kDone, kStopped };

  void Serve();
  bool Change(State from, State to) { return state_.compare_exchange_strong(from, to); }

  std::atomic<State> state_ = kAsleep;
  const absl::FunctionRef<bool()>* work_ = nullptr;
  bool stay_awake_ = false;  // What `work_` returned.
  std::jthread thread_;
};

}  // namespace sparsed
