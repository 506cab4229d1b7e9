// Loops over all cores.
#pragma once

#include <atomic>
#include <cstdint>

#include "absl/functional/function_ref.h"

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

// How many threads ParallelFor uses at most.
int CoreCount();

}  // namespace sparsed
