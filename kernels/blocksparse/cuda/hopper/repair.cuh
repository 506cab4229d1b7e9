// Blocks under kHalfRows share a wgmma with the zeros between them, so a NaN or an infinity in X
// makes a NaN of sums that no block connects it to.
//
// A long product leaves those to mma::Repair. That launch would be a large share of a brief one,
// which therefore sums them again here, slowly, from the blocks alone.
#pragma once

#include "kernels/blocksparse/cuda/element.cuh"
#include "kernels/blocksparse/cuda/hopper/ring.cuh"

namespace sparsed::cuda::hopper {

// Such a value spoils all the half's sums for its sample, so one of the thread's two rows shows it.
template <int kCount>
__device__ __forceinline__ bool IsSpoiled(const float (&sums)[kCount]) {
  float probes[4] = {};
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    float& probe = probes[i / 4 % 2 * 2 + i % 2];
    if (i / 2 % 2 == 0) probe = fmaf(sums[i], 0, probe);
  }
  return isnan(probes[0] + probes[1] + probes[2] + probes[3]);
}

// One sum of a half, over the blocks of these steps.
__device__ inline float SumOverBlocks(const BsmmJob& job, const StepRange& range, int half, int row,
                                      int sample) {
  const StepTable& table = job.table;
  const Input& x = job.repair_from;
  const int side = table.piece;
  const int across = table.pieces_across();
  const int row_stride = job.work.left.transposed ? 1 : side;
  const int term_stride = job.work.left.transposed ? side : 1;
  float sum = 0;
#pragma unroll 1
  for (int depth = 0; depth < range.count * kStepDepth && !isnan(sum); depth += side) {
    const int64_t step = range.first + depth / kStepDepth;
    const int within = depth % kStepDepth;
    const int block =
        table.blocks[((step * kHalves + half) * across + within / side) * across + row / side];
    if (block < 0) continue;
    const int feature = table.columns[step * table.runs + within / table.run] + within % table.run;
    const int64_t weights = int64_t{block} * side * side + row % side * row_stride;
    const int64_t inputs = feature * x.feature_stride + sample * x.sample_stride;
#pragma unroll 1
    for (int term = 0; term < min(side, x.features - feature); ++term) {
      sum = fmaf(LoadValue(job.values, weights + term * term_stride, job.work.dtype),
                 LoadValue(x.data, inputs + term * x.feature_stride, job.work.dtype), sum);
    }
  }
  return sum;
}

// For a thread whose sums are spoiled.
template <int kCount>
__device__ __forceinline__ void Repair(const BsmmJob& job, const Tile& tile, int half,
                                       float (&sums)[kCount]) {
  if (job.repair_from.data == nullptr) {
    *job.epilogue.needs_repair = 1;
    return;
  }
  // The sums are registers, so each one is picked out by comparing, not by indexing.
#pragma unroll 1
  for (int at = 0; at < kCount; ++at) {
    bool spoiled = false;
#pragma unroll
    for (int i = 0; i < kCount; ++i) spoiled |= i == at && isnan(sums[i]);
    const int sample = tile.first_sample + at / 4 * 8 + Lane() % 4 * 2 + at % 2;
    if (!spoiled || sample >= job.epilogue.samples) continue;
    const float sum = SumOverBlocks(job, tile.range, half, RowInHalf() + at / 2 % 2 * 8, sample);
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] = i == at ? sum : sums[i];
  }
}

}  // namespace sparsed::cuda::hopper
