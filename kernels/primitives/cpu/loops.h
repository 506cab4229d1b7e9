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

// Calls write(i, read(i)) for each i. No read depends on a write, so a GPU can overlap several.
template <typename Read, typename Write>
absl::Status Transfer(int64_t count, Stream& stream, Read read, Write write) {
  return ForEach(count, stream, [&](int64_t i) { write(i, read(i)); });
}

// Calls store(w, bits) for each w below `words`. Bit b is holds(32 * w + b), or zero from `count`
// on.
template <typename Predicate, typename Store>
absl::Status PackBits(int64_t count, int64_t words, Stream&, Predicate holds, Store store) {
  return InterruptibleFor(words, 1 << 11, [&](int64_t begin, int64_t end) {
    for (int64_t word = begin; word < end; ++word) {
      uint32_t bits = 0;
      for (int64_t i = 32 * word; i < std::min(32 * word + 32, count); ++i) {
        bits |= uint32_t{holds(i)} << i % 32;
      }
      store(word, bits);
    }
  });
}

inline int CountBits(uint32_t word) { return std::popcount(word); }

// For the body of a ForEach.
inline void AddAtomically(int64_t& total, int64_t count) {
  std::atomic_ref(total).fetch_add(count, std::memory_order_relaxed);
}

// Likewise. Of several items that store to one place, any may win.
inline void StoreAtomically(int32_t& place, int32_t value) {
  std::atomic_ref(place).store(value, std::memory_order_relaxed);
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
