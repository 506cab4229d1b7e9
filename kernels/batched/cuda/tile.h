// How a block lays consecutive small matrices out in shared memory.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/core/host_device.h"

namespace sparsed::cuda {

// A tile moves in chunks of this size, which is also all the alignment that an array promises.
inline constexpr int kChunkBytes = 16;

// The most shared memory that a block gets on every card we support; sm_86 and sm_89 set it.
inline constexpr int kMaxSharedBytes = 99 << 10;

constexpr int RoundUpToChunk(int bytes) {
  return static_cast<int>(CeilDiv(bytes, kChunkBytes)) * kChunkBytes;
}

// Divides by multiplying. Exact while dividend * divisor stays below 2^31.
class Divisor {
 public:
  constexpr Divisor() = default;  // Every quotient is zero.
  constexpr explicit Divisor(int divisor)
      : multiplier_(static_cast<uint32_t>(CeilDiv(int64_t{1} << 31, divisor))) {}

  SPARSED_HOST_DEVICE constexpr int Divide(int dividend) const {
    return static_cast<int>(uint64_t{2 * static_cast<uint32_t>(dividend)} * multiplier_ >> 32);
  }

 private:
  uint32_t multiplier_ = 0;
};

// A tile is a copy of consecutive runs of values, where a run is a matrix or a row of one. Threads
// read the same place in different runs, so runs of an even number of chunks would crowd into few
// banks: each of those is followed by one chunk of padding.
struct TileLayout {
  constexpr TileLayout() = default;
  constexpr TileLayout(int run, int value_bytes) : pitch(run) {
    if (run == 0 || run * value_bytes % (2 * kChunkBytes) != 0) return;
    pitch += kChunkBytes / value_bytes;
    chunks_between_pads = Divisor(run * value_bytes / kChunkBytes);
  }

  // The shared memory that `bytes` of whole runs take, wherever in a chunk they start.
  constexpr int BytesFor(int bytes) const {
    const int pads = chunks_between_pads.Divide(bytes / kChunkBytes);
    return RoundUpToChunk(bytes) + std::max(pads, 1) * kChunkBytes;
  }

  int pitch = 0;  // Values from one run's start to the next one's.
  Divisor chunks_between_pads;
};

}  // namespace sparsed::cuda
