// What the fused kernel is told about a batch, and where it keeps things in shared memory.
#pragma once

#include <cstdint>

#include "kernels/batched/cholesky_operands.h"
#include "kernels/batched/cuda/cholesky/tuning.h"
#include "kernels/runtime/device.h"

namespace sparsed::cuda {

template <typename T>
struct CholeskyBatch {
  const T* a;
  const T* b;
  T* result;
  int32_t* info;
  T* log_determinant;  // May be null.
  int64_t count;
  int64_t width;
  int64_t
      block_width;  // The right-hand sides that one block solves for; gridDim.y covers them all.
  int order;
  int size;  // The values of one matrix of `a`.
  bool solve;
  bool factored;  // Only with `solve`.
  bool upper;
  bool packed;

  // The start of shared memory is used three times: for the incoming matrices, then for the sweep's
  // exchange, then for the results or the factors to solve with.
  TileLayout a_tile;
  TileLayout b_tile;
  int b_tile_offset;  // In bytes. Zero if the right-hand sides stay in global memory.
  int shared_bytes;
};

// The shared memory through which a block's teams pass columns and pivots; see Exchange.
constexpr int ExchangeBytes(const TeamShape& shape, int value_bytes) {
  if (shape.side == 1) return 0;
  const int columns = 2 * shape.side * RoundUpToChunk(shape.span * value_bytes);
  return shape.teams() * (columns + (shape.order() + 1) * value_bytes);
}

// `shape` serves the operands' order.
template <typename T>
CholeskyBatch<T> DescribeBatch(const CholeskyOperands& operands, const TeamShape& shape);

// Each queues its kernel on a batch that is not empty, of an order from 1 to MaxFusedOrder.
absl::Status LaunchInverse(const CholeskyOperands& operands, Stream& stream);
absl::Status LaunchFactorOrSolve(const CholeskyOperands& operands, Stream& stream);

}  // namespace sparsed::cuda
