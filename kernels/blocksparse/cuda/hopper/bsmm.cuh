// op(W) * X as a Product of pipeline.cuh.
//
// A step gathers 64 features of X, and the panel's blocks in those columns with zeros between them.
// Each feature of X is so read once for a whole panel, and not once for each of its block rows.
#pragma once

#include "kernels/blocksparse/cuda/element.cuh"
#include "kernels/blocksparse/cuda/hopper/pipeline.cuh"
#include "kernels/blocksparse/cuda/quick_gelu.cuh"

namespace sparsed::cuda::hopper {

struct BsmmProduct {
  static constexpr int kLinesPerTile = kTileColumns / kLongestLine;

  // A lane for each box of X. Two blocks that share X load every other box.
  __device__ BsmmProduct(const BsmmJob& job, int half)
      : job(job), half(half), runs(job.table.runs()) {
    const int box = job.sharing == Sharing::kInput ? 2 * Lane() + Rank() : Lane();
    const int boxes = runs * job.boxes_per_run;
    has_box = box < boxes;
    box_run = box / job.boxes_per_run % runs;
    box_sample = box % job.boxes_per_run * (kTileColumns / job.boxes_per_run);
    box_offset = kRightOffset + box * (kRightBytes / boxes);
  }

  // Heavy panels go first, so that none is left for the end. The others follow, longest first, for
  // one band of samples after another. Tile::width is the tile's first sample.
  __device__ Tile Describe(int ticket) const {
    const int heavy_tiles = job.heavy_panels * job.sample_tiles;
    const bool heavy = ticket < heavy_tiles;
    const int panels = heavy ? job.heavy_panels : job.panel_count - job.heavy_panels;
    if (!heavy) ticket -= heavy_tiles;
    const int band_start = ticket / (panels * job.band_tiles) * job.band_tiles;
    const int band_width = min(job.band_tiles, job.sample_tiles - band_start);
    const int within = ticket - band_start * panels;
    int place = (heavy ? 0 : job.heavy_panels) + within / band_width;
    int sample_tile = job.first_sample_tile + band_start + within % band_width;
    if (job.sharing == Sharing::kInput) place = 2 * place + Rank();
    if (job.sharing == Sharing::kWeights) sample_tile = 2 * sample_tile + Rank();
    const StepRange range = job.panels[place];
    return {range.panel, range.first, sample_tile * kTileColumns, range.count};
  }

  // `column` is the first of the run of this lane's box.
  __device__ void LoadInput(int first_sample, int column, const Slot& slot) const {
    if (!has_box) return;
    const unsigned sample = first_sample + box_sample;
    const bool rows = job.epilogue.features == FeatureAxis::kRows;
    const int x = job.x_in_lines ? 0 : rows ? sample : column;
    const int y = rows ? column : sample;
    const int z = job.x_in_lines ? sample / kLongestLine : 0;
    if (job.sharing == Sharing::kInput) {
      LoadBoxForPair(slot.address + box_offset, job.x, x, y, z, slot.landed);
    } else {
      LoadBox(slot.address + box_offset, job.x, x, y, z, slot.landed);
    }
  }

  // For blocks that fill a half, with a lane for each. `at` is the step's place in the table.
  // Returns the bytes of W that TMA brings.
  __device__ int FillWithBoxes(int first_sample, int column, int64_t at, const Slot& slot) const {
    const int block = Lane() < kHalves ? job.table.blocks[at * kHalves + Lane()] : kNoBlock;
    const unsigned halves = __ballot_sync(kFullWarp, block >= 0);
    const int within = job.block_size - 1;
    const int down = Lane() * kHalfRows & within;
    const int x = job.work.left.transposed ? down : column & within;
    const int y = job.work.left.transposed ? column & within : down;
    const uint32_t to = slot.address + Lane() * kLeftBytes;
    slot.WaitUntilFree();
    LoadInput(first_sample, column, slot);
    if (job.sharing != Sharing::kWeights) {
      if (block >= 0) LoadBox(to, job.weights, x, y, block, slot.landed);
    } else if (block >= 0 && Lane() == Rank()) {
      LoadBoxForPair(to, job.weights, x, y, block, slot.landed);
    }
    return __popc(halves) * kLeftBytes;
  }

  // Smaller blocks are too many for the copy engine, so they go by cp.async and are swizzled here.
  // Each eight lanes copy a quarter of the pieces, 128 bytes at a time. They read their own
  // block numbers, since a shuffle would queue behind wgmma's reads of shared memory.
  template <int kSide>
  __device__ void FillWithChunks(int first_sample, int column, int64_t at, const Slot& slot) const {
    constexpr int kCopyBytes = 8 * kChunkBytes;
    constexpr int kBlockBytes = kSide * kSide * kValueBytes;
    constexpr int kLineChunks = kSide * kValueBytes / kChunkBytes;
    constexpr int kQuarterBytes = kRightOffset / 4;
    constexpr int kQuarterBlocks = kQuarterBytes / kBlockBytes;
    struct alignas(sizeof(int) * std::min(kQuarterBlocks, 4)) Quarter {
      int blocks[kQuarterBlocks];
    };
    const auto* place = reinterpret_cast<const Quarter*>(job.table.blocks) + at * 4 + Lane() / 8;
    const Quarter quarter = *place;
    const std::byte* values = job.values + Lane() % 8 * kChunkBytes;
    asm("" : "+l"(values));  // Keeps the address whole: each block then costs one multiply-add.
    const uint32_t to = slot.address + Lane() / 8 * kQuarterBytes;
    slot.WaitUntilFree();
    LoadInput(first_sample, column, slot);
    [&]<int... kCopy>(std::integer_sequence<int, kCopy...>) {
      (CopyChunkOfBlock<kBlockBytes, kCopy * kCopyBytes % kBlockBytes, kStillNoBlock>(
           to + ((Lane() % 8) ^ (kCopy % kLineChunks)) * kChunkBytes + kCopy * kCopyBytes, values,
           quarter.blocks[kCopy * kCopyBytes / kBlockBytes]),
       ...);
    }(std::make_integer_sequence<int, kQuarterBytes / kCopyBytes>{});
    slot.landed.ExpectCopies();
  }

  __device__ Filled Fill(const Tile& tile, int step, const Slot& slot) const {
    const int64_t at = tile.first_step + step;
    const int column = job.table.columns[at * runs + box_run];
    Filled filled{kRightBytes, static_cast<unsigned>(job.table.masks[at])};
    if (job.block_size == 8) {
      FillWithChunks<8>(tile.width, column, at, slot);
    } else if (job.block_size == 16) {
      FillWithChunks<16>(tile.width, column, at, slot);
    } else if (job.block_size == 32) {
      FillWithChunks<32>(tile.width, column, at, slot);
    } else {
      filled.bytes += FillWithBoxes(tile.width, column, at, slot);
    }
    return filled;
  }

  // Rounds the sums into swizzled boxes, which the copy engine stores while work goes on.
  template <DType kType, bool kTranspose>
  __device__ __forceinline__ void StoreAs(const CUtensorMap& map, int first_output,
                                          int first_sample, const Sums& sums,
                                          uint32_t staging) const {
    constexpr int kLineChunks = kLongestLine * kValueBytes / kChunkBytes;
    const bool leader = threadIdx.x % kWarpgroupThreads == 0;
    // Each lane gives stmatrix one line of an 8x8 matrix. `down` and `across` count such matrices
    // within a box.
    const int down = threadIdx.x / kWarpSize % kWarpsPerGroup * 2 + Lane() / 8 % 2;
#pragma unroll
    for (int box = 0; box < kLinesPerTile; ++box) {
      const uint32_t buffer = staging + box % 2 * kResultBoxBytes;
      if (leader) WaitForStores<1>();
      SyncWarpgroup(half);  // The buffer's last box has left.
#pragma unroll
      for (int pair = 0; pair < kLineChunks; pair += 2) {
        const int across = pair + Lane() / 16;
        const int line = (kTranspose ? across : down) * 8 + Lane() % 8;
        const int chunk = (kTranspose ? down : across) ^ (Lane() % 8);
        const float* from = &sums[(box * kLineChunks + pair) * 4];
        StoreMatrices<kTranspose>(
            buffer + (line * kLineChunks + chunk) * kChunkBytes,
            {PackPair(from[0], from[1], kType), PackPair(from[2], from[3], kType),
             PackPair(from[4], from[5], kType), PackPair(from[6], from[7], kType)});
      }
      FenceForAsyncUnits();
      SyncWarpgroup(half);  // The box is whole.
      const int sample = first_sample + box * kLongestLine;
      if (leader) {
        StoreBox(map, kTranspose ? first_output : sample, kTranspose ? sample : first_output,
                 buffer);
      }
    }
  }

  __device__ __forceinline__ void Store(const CUtensorMap& map, const Tile& tile, const Sums& sums,
                                        uint32_t staging) const {
    const int output = tile.panel * kPanelRows + half * kHalfRows;
    const bool f16 = job.work.dtype == DType::kF16;
    if (job.epilogue.features == FeatureAxis::kRows) {
      f16 ? StoreAs<DType::kF16, false>(map, output, tile.width, sums, staging)
          : StoreAs<DType::kBF16, false>(map, output, tile.width, sums, staging);
    } else {
      f16 ? StoreAs<DType::kF16, true>(map, output, tile.width, sums, staging)
          : StoreAs<DType::kBF16, true>(map, output, tile.width, sums, staging);
    }
  }

  __device__ __forceinline__ void AddBias(const Tile& tile, Sums& sums) const {
    const Epilogue& epilogue = job.epilogue;
    const int warp = threadIdx.x / kWarpSize - kWarpsPerGroup;
    float bias[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int output = tile.panel * kPanelRows + warp * 16 + i * 8 + Lane() / 4;
      bias[i] = output < epilogue.outputs ? LoadValue(epilogue.bias, output, epilogue.dtype) : 0;
    }
#pragma unroll
    for (int i = 0; i < kSumsPerThread; ++i) sums[i] += bias[i / 2 % 2];
  }

  // A NaN or an infinity in X spoils all the half's sums for its sample, so one of the thread's two
  // rows shows it.
  __device__ __forceinline__ void AskForRepairIfSpoiled(const Sums& sums) const {
    float probes[4] = {};
#pragma unroll
    for (int i = 0; i < kSumsPerThread; ++i) {
      float& probe = probes[i / 4 % 2 * 2 + i % 2];
      if (i / 2 % 2 == 0) probe = fmaf(sums[i], 0, probe);
    }
    if (isnan(probes[0] + probes[1] + probes[2] + probes[3])) *job.epilogue.needs_repair = 1;
  }

  __device__ __forceinline__ void Finish(const Tile& tile, Sums& sums, uint32_t staging) const {
    const Epilogue& epilogue = job.epilogue;
    if (epilogue.needs_repair != nullptr) AskForRepairIfSpoiled(sums);
    if (epilogue.bias != nullptr) AddBias(tile, sums);
    if (epilogue.pre_activation != nullptr) Store(job.pre_activation, tile, sums, staging);
    if (epilogue.activation == Activation::kRelu) {
#pragma unroll
      for (float& sum : sums) sum = Relu(sum);
    } else if (epilogue.activation == Activation::kGelu) {
#pragma unroll
      for (float& sum : sums) sum = QuickGelu(sum);
    }
    Store(job.result, tile, sums, staging);
  }

  const BsmmJob& job;
  const int half;
  const int runs;
  // The box of X that this lane loads in each step.
  bool has_box;
  int box_run;
  int box_sample;
  int box_offset;
};

}  // namespace sparsed::cuda::hopper
