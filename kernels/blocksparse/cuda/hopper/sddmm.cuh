// dY * transpose(X) on W's blocks as a Product of pipeline.cuh.
//
// A tile multiplies a panel's rows of dY by 256 gathered features of X, over all samples, and keeps
// the sums that fall on blocks.
#pragma once

#include "kernels/blocksparse/cuda/element.cuh"
#include "kernels/blocksparse/cuda/hopper/pipeline.cuh"

namespace sparsed::cuda::hopper {

struct SddmmProduct {
  __device__ SddmmProduct(const SddmmJob& job, int half)
      : job(job), half(half), runs_per_step(job.table.runs()) {}

  // Tile::width counts the tile's steps in the StepTable.
  __device__ Tile Describe(int ticket) const {
    const StepRange range = job.ranges[ticket];
    return {range.panel, range.first, range.count, job.steps};
  }

  __device__ void Load(uint32_t to, const CUtensorMap& map, int feature, int step,
                       Barrier& landed) const {
    const int sample = step * kStepDepth;
    const bool rows = job.features == FeatureAxis::kRows;
    LoadBox(to, map, rows ? sample : feature, rows ? feature : sample, 0, landed);
  }

  // A missing run leaves stale values in its slot. They reach only sums that are never stored.
  __device__ Filled Fill(const Tile& tile, int step, const Slot& slot) const {
    const StepTable& table = job.table;
    const int run_bytes = table.run * kStepDepth * kValueBytes;
    const int32_t* columns = table.columns + int64_t{tile.first_step} * runs_per_step;
    const int column = Lane() < tile.width * runs_per_step ? columns[Lane()] : kNoColumn;
    const int runs = __popc(__ballot_sync(kFullWarp, column != kNoColumn));
    slot.WaitUntilFree();
    if (column != kNoColumn) {
      Load(slot.address + kRightOffset + Lane() * run_bytes, job.x, column, step, slot.landed);
    }
    if (Lane() < kHalves) {
      Load(slot.address + Lane() * kLeftBytes, job.dy, tile.panel * kPanelRows + Lane() * kHalfRows,
           step, slot.landed);
    }
    return {kRightOffset + runs * run_bytes, kEveryWgmma};
  }

  // Stores the sums of the tile's steps in the StepTable, from kStep on.
  template <int kStep>
  __device__ __forceinline__ void StoreSteps(const Tile& tile, const Sums& sums) const {
    constexpr int kPairs = kStepDepth / 4;
    const StepTable& table = job.table;
    const int64_t step = tile.first_step + kStep;
    const int shift = __ffs(table.piece) - 1;
    const int mask = job.block_size - 1;
    const int top = threadIdx.x / kWarpSize % kWarpsPerGroup * 16 + Lane() / 4;
    const int32_t* pieces = table.blocks + (step * kHalves + half) * (table.pieces() / kHalves);
    // Only a block of the largest size is wider than a step.
    const int left = __ldg(&table.columns[step * runs_per_step]) & kStepDepth;
    int blocks[kPairs];
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int across = i / 2 * 8 >> shift;
      blocks[i] = __ldg(&pieces[(across * kHalfRows + top + i % 2 * 8) >> shift]);
    }
#pragma unroll
    for (int i = 0; i < kPairs; ++i) {
      const int row = (half * kHalfRows + top + i % 2 * 8) & mask;
      const int column = (left + i / 2 * 8 + Lane() % 4 * 2) & mask;
      const int64_t pair = int64_t{blocks[i]} * (job.block_size * job.block_size / 2) +
                           (row * job.block_size + column) / 2;
      const float2 both = {sums[2 * (kStep * kPairs + i)], sums[2 * (kStep * kPairs + i) + 1]};
      if (blocks[i] >= 0) StorePair(job.result, pair, job.result_dtype, both);
    }
    if constexpr ((kStep + 1) * kStepDepth < kTileColumns) {
      if (kStep + 1 < tile.width) StoreSteps<kStep + 1>(tile, sums);
    }
  }

  __device__ __forceinline__ void Finish(const Tile& tile, Sums& sums, uint32_t) const {
    StoreSteps<0>(tile, sums);
  }

  const SddmmJob& job;
  const int half;
  const int runs_per_step;
};

}  // namespace sparsed::cuda::hopper
