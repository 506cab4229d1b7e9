// Loops over all cores.
#pragma once

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace sparsed {

// Calls body(begin, end) on disjoint ranges that cover [0, count), and waits for them. Where the
// ranges fall changes from run to run, so results must not depend on it. A count of `grain` or
// less runs on the calling thread.
void ParallelFor(int64_t count, int64_t grain, absl::FunctionRef<void(int64_t, int64_t)> body);

// Calls body(i) for each i in [0, count), for bodies of a few instructions.
template <typename Body>
void ParallelForEach(int64_t count, Body body) {
  ParallelFor(count, 1 << 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

// The least i in [0, count) for which holds(i) is true, or `count`.
template <typename Predicate>
int64_t ParallelFindFirst(int64_t count, Predicate holds) {
  std::atomic<int64_t> first = count;
  ParallelFor(count, 1 << 16, [&](int64_t begin, int64_t end) {
    int64_t i = begin;
    while (i < end && !holds(i)) ++i;
    int64_t known = first;
    while (i < end && i < known && !first.compare_exchange_weak(known, i)) {
    }
  });
  return first;
}

// While one lives, the interruptible loops that its thread starts end early when `check` fails.
// `check` outlives this, is cheap and thread-safe, and never succeeds once it has failed.
class InterruptWhen {
 public:
  explicit InterruptWhen(absl::FunctionRef<absl::Status()> check);
  InterruptWhen(const InterruptWhen&) = delete;
  ~InterruptWhen();

 private:
  friend absl::Status CheckInterrupt();

  const absl::FunctionRef<absl::Status()> check_;
  const InterruptWhen* const outer_;
};

// The result of the check that holds for this thread, or for the InterruptibleFor that it works on.
// It costs about as much as reading the clock.
absl::Status CheckInterrupt();
inline bool Interrupted() { return !CheckInterrupt().ok(); }

// As ParallelFor, in ranges of at most `grain`, between which it checks for an interruption. A body
// that can take long may itself return early if Interrupted(). Either way the loop fails, and what
// it was to write must not be read.
[[nodiscard]] absl::Status InterruptibleFor(int64_t count, int64_t grain,
                                            absl::FunctionRef<void(int64_t, int64_t)> body);

// How many threads a loop uses at most: the cores that the process may run on, or its control
// group's CPU quota if that is less.
int CoreCount();

// Takes the place of the quota, unless `count` is zero. Call it before any loop or CoreCount.
void SetCoreCount(int64_t count);

}  // namespace sparsed
