// Which products our kernel takes, and how it shares them out. Tuned on an H200.
#pragma once

#include <algorithm>

#include "kernels/batched/matmul_operands.h"

namespace sparsed::cuda {

inline constexpr int kMatmulThreads = 128;

// A thread sums a patch of this many rows by this many columns of a result.
inline constexpr int kPatchSide = 4;
// The same for a warp on the tensor cores.
inline constexpr int kTensorPatchSide = 16;

// Whether a product takes enough arithmetic for each byte that it needs more care than scalar
// patches to keep up with global memory.
constexpr bool IsWideProduct(const MatmulOperands& operands) {
  return std::min(operands.rows, operands.columns) > 20;
}

// Tensor patches store smaller results faster through a tile.
inline constexpr int kMaxStagedTensorResult = 32 * 32;

// The shared memory that a block aims for: several blocks then fit on a multiprocessor, and some
// load while others multiply.
inline constexpr int kMatmulTileBytes = 24 << 10;
// The most that a block may take: for a wide product, or if it needs more to give each thread a
// patch.
inline constexpr int kMaxMatmulTileBytes = 42 << 10;

// Above this, arithmetic outweighs traffic and cuBLAS is the faster.
constexpr bool IsSmallProduct(const MatmulOperands& operands) {
  constexpr int64_t kLongestExtent = 128;
  constexpr int64_t kMaxValues = 3 * 44 * 44;
  const int64_t rows = operands.rows;
  const int64_t columns = operands.columns;
  const int64_t depth = operands.depth;
  return std::max({rows, columns, depth}) <= kLongestExtent &&
         (rows + columns) * depth + rows * columns <= kMaxValues;
}

}  // namespace sparsed::cuda
