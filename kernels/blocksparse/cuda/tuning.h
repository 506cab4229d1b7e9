// Where one route of the block-sparse products overtakes another. Tuned on an H100.
#pragma once

#include <algorithm>

#include "kernels/sparse/bsr.h"

namespace sparsed::cuda {

// With one narrow tile of samples, the Hopper kernel takes as long as a panel's steps and leaves
// most of the card idle. The portable kernel spreads small blocks over all of it.
inline bool AreStripsFaster(const BsrPattern& pattern, int64_t samples, int64_t steps_per_panel) {
  constexpr int64_t kMaxSamples = 128;
  constexpr int kLargestBlock = 32;
  constexpr int64_t kDepthPerStep = 12000;  // Columns that the strips sum during one Hopper step.
  return samples <= kMaxSamples && pattern.block_size <= kLargestBlock &&
         pattern.block_count() * pattern.block_size < kDepthPerStep * steps_per_panel;
}

// Below this, writing the dense weight costs more than cuBLAS gains.
inline constexpr int64_t kMinDenseSamples = 512;

// The most values in the dense route's scratch: the weight and the sums.
inline constexpr int64_t kMaxDenseValues = int64_t{1} << 28;

// The share of all blocks from which cuBLAS on the whole weight beats the portable kernels. With
// tensor cores it is set a third higher than measured: on other cards cuBLAS has no wgmma either.
constexpr double DenseFrom(int block_size, bool tensor_cores) {
  if (!tensor_cores) return block_size == 8 ? 0.3 : block_size <= 32 ? 0.45 : 0.6;
  if (block_size == 8) return 0.08;
  if (block_size == 16) return 0.15;
  return block_size == 32 ? 0.25 : 0.4;
}

inline bool IsDenseFaster(const BsrPattern& pattern, int64_t samples, bool tensor_cores) {
  const int64_t area = pattern.rows * pattern.columns;
  if (samples < kMinDenseSamples || area > kMaxDenseValues ||
      area + std::max(pattern.rows, pattern.columns) * samples > kMaxDenseValues) {
    return false;
  }
  return pattern.value_count() >= DenseFrom(pattern.block_size, tensor_cores) * area;
}

}  // namespace sparsed::cuda
