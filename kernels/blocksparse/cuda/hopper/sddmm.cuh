// dY * transpose(X) on W's blocks as a Product of pipeline.cuh.
//
// A tile multiplies a panel's rows of dY by gathered features of X, over all samples or a part of
// them, and keeps the sums that fall on blocks.
#pragma once

#include "kernels/blocksparse/cuda/element.cuh"
#include "kernels/blocksparse/cuda/hopper/pipeline.cuh"

namespace sparsed::cuda::hopper {

template <int kTileWidth>
struct SddmmProduct {
  using Job = SddmmJob;
  static constexpr int kWidth = kTileWidth;
  static constexpr bool kSkipsWgmmas = false;
  static constexpr bool kMixesLayouts = false;

  // The tiles of one part run together, and so share its samples in L2.
  __device__ Tile Describe(unsigned ticket) const {
    ticket += job.first_ticket;
    const int part = ticket < job.tile_count ? 0 : ticket / job.tile_count;
    const Part steps(job.steps, part, job.work.tiling.splits);
    return {job.tiles[ticket - part * job.tile_count], steps.first * kStepDepth, part, steps.count};
  }

  __device__ void Prefetch(int) const {
    if (threadIdx.x % kWarpgroupThreads != 0) return;
    PrefetchMap(job.dy);
    PrefetchMap(job.x);
  }

  __device__ void Load(uint32_t to, const CUtensorMap& map, int feature, int sample,
                       Barrier& landed) const {
    const bool rows = job.features == FeatureAxis::kRows;
    LoadBox(to, map, rows ? sample : feature, rows ? feature : sample, 0, landed);
  }

  // A missing run leaves stale values in its slot. They reach only sums that are never stored.
  __device__ Filled Fill(const Tile& tile, int step, const Slot& slot) const {
    const StepTable& table = job.table;
    const auto [panel, first, count] = tile.range;
    const int sample = tile.first_sample + step * kStepDepth;
    const int run_bytes = table.run * kStepDepth * kValueBytes;
    const int32_t* columns = table.columns + int64_t{first} * table.runs;
    const int column = Lane() < count * table.runs ? columns[Lane()] : kNoColumn;
    const int runs = __popc(__ballot_sync(kFullWarp, column != kNoColumn));
    slot.WaitUntilFree();
    if (column != kNoColumn) {
      Load(slot.address + kRightOffset + Lane() * run_bytes, job.x, column, sample, slot.landed);
    }
    if (Lane() < kHalves) {
      Load(slot.address + Lane() * kLeftBytes, job.dy, panel * kPanelRows + Lane() * kHalfRows,
           sample, slot.landed);
    }
    return {kRightOffset + runs * run_bytes, kEveryWgmma};
  }

  // Of a tile's kWidth / 32 spans of columns, a lane stores in each of its two rows the run of 8
  // that starts at Left(). These are the runs' blocks.
  static constexpr int kSpan = 32;
  static constexpr int kSpans = kWidth / kSpan;
  using RunBlocks = int[kSpans][2];

  __device__ static int Left() { return Lane() % 4 * 8; }

  __device__ __forceinline__ void FindBlocks(const StepRange& range, RunBlocks& blocks) const {
    constexpr int kSpansPerStep = kStepDepth / kSpan;
    const int shift = __ffs(job.table.piece) - 1;
    const int32_t* pieces =
        job.table.blocks + (int64_t{range.first} * kHalves + half) * (job.table.pieces / kHalves);
#pragma unroll
    for (int at = 0; at < 2 * kSpans; ++at) {
      const int step = at / 2 / kSpansPerStep;
      const int across = (at / 2 % kSpansPerStep * kSpan + Left()) >> shift;
      const int piece =
          step * job.table.pieces + ((across * kHalfRows + RowInHalf() + at % 2 * 8) >> shift);
      blocks[at / 2][at % 2] = step < range.count ? __ldg(&pieces[piece]) : kNoBlock;
    }
  }

  // For the i-th of the lane's rows and a column of the tile, counted from the start of a block.
  template <typename T>
  __device__ T* PlaceOf(T* values, int block, int i, int column) const {
    const int mask = job.block_size - 1;
    const int row = (half * kHalfRows + RowInHalf() + 8 * i) & mask;
    return values + (row * job.block_size + (column & mask)) +
           int64_t{block} * (job.block_size * job.block_size);
  }

  // Four lanes write one sector.
  __device__ __forceinline__ void StoreFloats(const Sums<kWidth>& sums, const RunBlocks& blocks,
                                              int first_column, float* values) const {
#pragma unroll
    for (int span = 0; span < kSpans; ++span) {
      if (!__any_sync(kFullWarp, blocks[span][0] >= 0 || blocks[span][1] >= 0)) continue;
#pragma unroll
      for (int pair = 0; pair < 8; ++pair) {
        const int block = __shfl_sync(kFullWarp, blocks[span][pair % 2], pair / 2, 4);
        const int column = first_column + span * kSpan + pair / 2 * 8 + Lane() % 4 * 2;
        const float* from = &sums[16 * span + 2 * pair];
        if (block >= 0)
          *reinterpret_cast<float2*>(PlaceOf(values, block, pair % 2, column)) = {from[0], from[1]};
      }
    }
  }

  // A lane's pairs would fill only half of each sector. So a warp's 8x8 matrices pass through
  // shared memory, a few spans at a time, and each lane takes whole rows of them.
  template <DType kType>
  __device__ __forceinline__ void StoreHalves(const Sums<kWidth>& sums, const RunBlocks& blocks,
                                              int first_column, std::byte* staging) const {
    constexpr int kWarpBytes = kStagingBytes / kWarpsPerGroup;
    constexpr int kFourMatrices = kWarpSize * kChunkBytes;
    constexpr int kBatch = std::min(kSpans, kWarpBytes / (2 * kFourMatrices));
    std::byte* const own = staging + threadIdx.x / kWarpSize % kWarpsPerGroup * kWarpBytes;
    // Rows are rotated within their matrix, so that the reads too use every bank.
    const auto chunk = [](int matrix, int row) {
      return (matrix * 8 + (row + 2 * matrix) % 8) * kChunkBytes;
    };
    const uint32_t to = SharedAddress(own) + chunk(Lane() / 8, Lane() % 8);
    const std::byte* const from = own + chunk(Lane() % 4, Lane() / 4);
#pragma unroll
    for (int first = 0; first < kSpans; first += kBatch) {
      __syncwarp();  // The batch before has been read.
#pragma unroll
      for (int at = 0; at < 2 * kBatch; ++at) {
        const float* row = &sums[16 * (first + at / 2) + 2 * (at % 2)];
        StoreMatrices<false>(to + at * kFourMatrices,
                             {PackPair(row[0], row[1], kType), PackPair(row[4], row[5], kType),
                              PackPair(row[8], row[9], kType), PackPair(row[12], row[13], kType)});
      }
      __syncwarp();  // The batch is whole.
      uint4 runs[2 * kBatch];
#pragma unroll
      for (int at = 0; at < 2 * kBatch; ++at) {
        if (blocks[first + at / 2][at % 2] >= 0)
          runs[at] = *reinterpret_cast<const uint4*>(from + at * kFourMatrices);
      }
#pragma unroll
      for (int at = 0; at < 2 * kBatch; ++at) {
        const int block = blocks[first + at / 2][at % 2];
        const int column = first_column + (first + at / 2) * kSpan + Left();
        uint16_t* place = PlaceOf(static_cast<uint16_t*>(job.result), block, at % 2, column);
        if (block >= 0) *reinterpret_cast<uint4*>(place) = runs[at];
      }
    }
  }

  __device__ __forceinline__ void Finish(const Tile& tile, Sums<kWidth>& sums,
                                         std::byte* staging) const {
    RunBlocks blocks;
    FindBlocks(tile.range, blocks);
    // Only a block of the largest size is wider than a step.
    const int first_column =
        __ldg(&job.table.columns[int64_t{tile.range.first} * job.table.runs]) & kStepDepth;
    if (job.result_dtype == DType::kF32) {
      StoreFloats(sums, blocks, first_column,
                  static_cast<float*>(job.result) + tile.part * job.result_values);
    } else if (job.result_dtype == DType::kF16) {
      StoreHalves<DType::kF16>(sums, blocks, first_column, staging);
    } else {
      StoreHalves<DType::kBF16>(sums, blocks, first_column, staging);
    }
  }

  const SddmmJob& job;
  const int half;
};

}  // namespace sparsed::cuda::hopper
