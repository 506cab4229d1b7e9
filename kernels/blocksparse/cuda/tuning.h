// Where one route of the block-sparse products overtakes another. Tuned on an H100.
#pragma once

#include <algorithm>

#include "kernels/sparse/bsr.h"

namespace sparsed::cuda {

// These two are held against the model of the Hopper kernels, and were fitted on an H200 with it.

// The time of mma::BsmmOfFewSamples, which goes into reading W.
inline double FewSamplesMicroseconds(const BsrPattern& pattern, int64_t samples) {
  constexpr double kLaunches = 5.5;
  const double values_per_microsecond = pattern.block_size == 8 ? 0.9e6 : 1.7e6;
  return kLaunches + pattern.value_count() / values_per_microsecond * (samples > 16 ? 1.5 : 1);
}

// The time of MaskedSddmm in f16 or bf16.
inline double DenseGradientMicroseconds(const BsrPattern& pattern, int64_t samples) {
  constexpr double kLaunches = 6;
  constexpr double kMultiplyAddsPerMicrosecond = 385e6;
  constexpr double kSumsPerMicrosecond = 0.85e6;  // Written by cuBLAS, or kept.
  const double area = 1.0 * pattern.rows * pattern.columns;
  return kLaunches + area * samples / kMultiplyAddsPerMicrosecond +
         (area + pattern.value_count()) / kSumsPerMicrosecond;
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
