// What the server does when device memory runs out. Each remedy applies if the one before fails:
//
//   1. Evict caches and idle objects. The Reclaimer does that within the allocation.
//   2. If the request's slice pins patterns that could be evicted, end it and repeat the step.
//   3. If other requests are running, free all that this one holds, back off and restart it.
//   4. If the step that failed can do with less memory, restart the request once, as frugal.
//   5. Fail with OUT_OF_MEMORY.
//
// A request keeps restarting for as long as the memory that the others hold would cover its
// shortfall, up to a limit that its kind sets. Without that prospect it gives up after two seconds.
#pragma once

#include <atomic>
#include <chrono>
#include <cstdint>
#include <optional>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"
#include "kernels/runtime/memory_budget.h"

namespace sparsed {

// What the requests of one device hold between them.
struct Contention {
  bool any() const { return attempts_running > 0 || object_uses > 0; }

  std::atomic<int64_t> object_uses = 0;
  // What would be free or evictable if they all ended: batches' temporaries, and objects in use.
  std::atomic<int64_t> held_bytes = 0;
  std::atomic<int64_t> attempts_running = 0;
  std::atomic<int64_t> attempts_ended = 0;
};

// Marks a lack of memory as one that a frugal run of the step would not meet.
absl::Status Avoidable(absl::Status failure);

// Decides for one request. An attempt lasts from BeginAttempt to a restart or to the destructor, so
// declare this before whatever holds the request's memory.
class OomPolicy {
 public:
  using Clock = std::chrono::steady_clock;

  OomPolicy(Contention& contention, Clock::duration max_wait)
      : contention_(contention), max_wait_(max_wait) {}
  OomPolicy(const OomPolicy&) = delete;
  ~OomPolicy() { EndAttempt(); }

  // Call it before taking any memory. Does nothing during an attempt.
  void BeginAttempt();

  struct Progress {
    bool can_repeat_step = false;  // The step has changed nothing, and its slice pins patterns.
    bool can_restart = true;       // The request has not overwritten any of its operands.
    Clock::duration work_done{};   // What a restart would have to do again.
  };
  // Whether to go on after `failure`. Before a restart it calls `release`, which frees all that the
  // request holds, and may then still return false.
  bool ShouldRetry(const absl::Status& failure, const Progress& progress,
                   absl::FunctionRef<void()> release);

  // Whether steps should take the way that needs the least memory, however slow.
  bool frugal() const { return frugal_; }

  // Whether it is too early for the next attempt.
  bool is_backing_off() const { return Clock::now() < resumes_at_ && contention_.any(); }

  // Whether to put off fetching objects of this size, because that would leave the running requests
  // too little room for their results. It says so for a second in all.
  bool ShouldDelayFetch(int64_t bytes, MemoryBudget& budget);

 private:
  // Returns whether another request's attempt overlapped this one.
  bool EndAttempt();
  // Whether to restart once others may have freed memory. Frees the request's own to find out.
  bool ShouldWait(const absl::Status& failure, absl::FunctionRef<void()> release);

  Contention& contention_;
  const Clock::duration max_wait_;
  std::optional<int64_t> ended_before_;  // Set during an attempt: `attempts_ended` at its start.
  std::optional<Clock::time_point> delayed_since_;
  std::optional<Clock::time_point> first_failure_;
  Clock::time_point gives_up_at_;
  Clock::time_point resumes_at_;
  Clock::duration backoff_{};
  bool frugal_ = false;
};

// Applies the policy to work on a thread that may block, which it does for a few seconds at most.
// A failed `attempt` frees what it has allocated. Without `contention` there is only one attempt.
absl::Status RetryOnOom(Contention* contention, absl::FunctionRef<absl::Status()> attempt);

}  // namespace sparsed
