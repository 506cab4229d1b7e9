// Which threads work on a matrix of each order. Tuned on an H100.
#pragma once

#include <algorithm>

#include "kernels/cuda/batch/tile.h"

namespace sparsed::cuda {

inline constexpr int kMostFusedOrder = 128;

// A team of side x side threads holds one matrix in its registers, cut into span x span blocks of
// which each thread has one entry. So a shape serves the orders up to side * span.
struct TeamShape {
  int side;
  int span;
  int block_threads;
  // Whether matrices pass through a tile in shared memory. A wide team needs none, because its
  // threads' entries lie side by side in global memory.
  bool staged;
  int registers;  // The most that a thread may use.

  constexpr int order() const { return side * span; }
  constexpr int threads() const { return side * side; }
  constexpr int teams() const { return block_threads / threads(); }
};

// The narrowest team whose threads can hold the triangle. A step costs a thread span^2 / 2
// multiply-adds for 2 * span values fetched, so the longest span is the cheapest.
constexpr TeamShape TeamShapeFor(int order, int value_bytes) {
  constexpr int kLongestSpan = 8;
  int side = 1;
  while (side * kLongestSpan < order) side *= 2;
  const int span = static_cast<int>(CeilDiv(order, side));
  const int block_threads = side == 1 && span <= 4 ? 256 : std::max(64, side * side);
  return {side, span, block_threads, side <= 4, value_bytes == 8 ? 128 : 80};
}

// Right-hand sides that a thread carries through one pass over the factor.
inline constexpr int kColumnsPerThread = 2;

// Right-hand sides pass through a tile too, while the block's shared memory stays within this.
inline constexpr int kMostBytesWithRightHandSides = 72 << 10;

}  // namespace sparsed::cuda
