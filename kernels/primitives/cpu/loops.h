// The loops of kernels/primitives/portable.h on the host.
#pragma once

#include <algorithm>
#include <atomic>
#include <bit>
#include <numeric>
#include <vector>

#include "kernels/core/host_device.h"
#include "kernels/core/parallel.h"
#include "kernels/core/status.h"
#include "kernels/runtime/device.h"

namespace sparsed::cpu {

// Whether neighbouring items of ForEach should read neighbouring elements, and not runs of their
// own.
inline constexpr bool kInterleave = false;

template <typename Body>
absl::Status ForEach(int64_t count, Stream&, Body body) {
  return InterruptibleFor(count, 1 << 16, [&](int64_t begin, int64_t end) {
    for (int64_t i = begin; i < end; ++i) body(i);
  });
}

// Sets bit i % 32 of word i / 32 to holds(i) for each i below `count`, and the rest of the `words`
// to zero.
template <typename Predicate>
absl::Status FillBits(uint32_t* bits, int64_t words, int64_t count, Stream&, Predicate holds) {
  return InterruptibleFor(words, 1 << 11, [&](int64_t begin, int64_t end) {
    std::fill(bits + begin, bits + end, 0);
    for (int64_t i = 32 * begin; i < std::min(32 * end, count); ++i) {
      bits[i / 32] |= uint32_t{holds(i)} << i % 32;
    }
  });
}

inline int CountBits(uint32_t word) { return std::popcount(word); }

// For the body of a ForEach.
inline void AddAtomically(int64_t& total, int64_t count) {
  std::atomic_ref(total).fetch_add(count, std::memory_order_relaxed);
}

// Replaces each element with the sum of those before it.
inline absl::Status ExclusiveSum(int64_t* data, int64_t count, Stream&) {
  std::exclusive_scan(data, data + count, data, int64_t{0});
  return absl::OkStatus();
}

// Calls finish(0 combined with term(0) to term(count - 1)), in an order that `count` alone fixes.
template <typename Term, typename Combine, typename Finish>
absl::Status FoldAll(int64_t count, Stream&, Term term, Combine combine, Finish finish) {
  constexpr int64_t kPiece = 1 << 12;
  std::vector<double> pieces(CeilDiv(count, kPiece));
  const auto fold = [&](int64_t first, int64_t last) {
    for (int64_t piece = first; piece < last; ++piece) {
      double total = 0;
      const int64_t end = std::min(count, (piece + 1) * kPiece);
      for (int64_t i = piece * kPiece; i < end; ++i) total = combine(total, term(i));
      pieces[piece] = total;
    }
  };
  SPARSED_RETURN_IF_ERROR(InterruptibleFor(std::ssize(pieces), 16, fold));
  finish(std::accumulate(pieces.begin(), pieces.end(), 0.0, combine));
  return absl::OkStatus();
}

}  // namespace sparsed::cpu
