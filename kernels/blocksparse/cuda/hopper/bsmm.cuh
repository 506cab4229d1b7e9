// op(W) * X as a Product of pipeline.cuh.
//
// A step gathers 64 features of X, and the panel's blocks in those columns with zeros between them.
// Each feature of X is so read once for a whole panel, and not once for each of its block rows.
#pragma once

#include "kernels/blocksparse/cuda/epilogue.cuh"
#include "kernels/blocksparse/cuda/hopper/pipeline.cuh"
#include "kernels/blocksparse/cuda/hopper/repair.cuh"
#include "kernels/blocksparse/cuda/quick_gelu.cuh"

namespace sparsed::cuda::hopper {

template <int kTileWidth>
struct BsmmProduct {
  using Job = BsmmJob;
  static constexpr int kWidth = kTileWidth;
  static constexpr bool kSkipsWgmmas = true;
  static constexpr bool kMixesLayouts = true;
  static constexpr int kSlots = SlotsFor(kWidth);
  static constexpr int kLinesPerTile = kWidth / kLongestLine;
  using Sums = hopper::Sums<kWidth>;
  static constexpr int kSumsPerThread = std::extent_v<Sums>;

  // A lane for each box of X. Two blocks that share X load every other box.
  __device__ BsmmProduct(const BsmmJob& job, int half) : job(job), half(half) {
    const int box = job.sharing == Sharing::kInput ? 2 * Lane() + Rank() : Lane();
    has_box = box < job.table.runs << job.box_shift;
    box_run = has_box ? box >> job.box_shift : 0;
    box_sample = box * (kWidth >> job.box_shift) % kWidth;
    box_offset = kRightOffset + box * job.box_bytes;
  }

  // Heavy panels go first, so that none is left for the end. The others follow, longest first, for
  // one band of samples after another.
  __device__ Tile Describe(unsigned ticket) const {
    const unsigned splits = job.work.tiling.splits;
    int part = 0;
    if (splits > 1) {
      part = ticket % splits;
      ticket /= splits;
    }
    const unsigned heavy_tiles = job.heavy_panels * job.sample_tiles;
    const bool heavy = ticket < heavy_tiles;
    const unsigned panels = heavy ? job.heavy_panels : job.panel_count - job.heavy_panels;
    if (!heavy) ticket -= heavy_tiles;
    const unsigned band_tickets = panels * job.band_tiles;
    const int band_start = ticket < band_tickets ? 0 : ticket / band_tickets * job.band_tiles;
    const unsigned band_width = min(job.band_tiles, job.sample_tiles - band_start);
    const unsigned within = ticket - band_start * panels;
    int place = (heavy ? 0 : job.heavy_panels) + within / band_width;
    int sample_tile = job.first_sample_tile + band_start + within % band_width;
    if (job.sharing == Sharing::kInput) place = 2 * place + Rank();
    if (job.sharing == Sharing::kWeights) sample_tile = 2 * sample_tile + Rank();
    const auto [panel, first, count] = job.panels[place];
    const Part steps(count, part, splits);
    const StepRange range = steps.count > 0 ? StepRange{panel, first + steps.first, steps.count}
                                            : StepRange{panel, job.empty_step, 1};
    return {range, sample_tile * kWidth, part, range.count};
  }

  // W is seldom in L2. A thread asks for each piece of the first steps.
  __device__ void Prefetch(int ticket) const {
    const int piece = half * kWarpgroupThreads + threadIdx.x % kWarpgroupThreads;
    if (piece == 0) {
      PrefetchMap(job.x);
      if (!job.work.has_plain_copies) PrefetchMap(job.weights);
      if (job.parts == nullptr) PrefetchMap(job.result);
    }
    const StepTable& table = job.table;
    const StepRange range = Describe(ticket).range;
    if (piece >= min(range.count, kSlots) * table.pieces) return;
    const int block = table.blocks[int64_t{range.first} * table.pieces + piece];
    const int piece_bytes = table.piece * table.piece * kValueBytes;
    // The four pieces of the largest block are neighbours in the table.
    const int64_t place = job.block_size > kStepDepth ? 4 * int64_t{block} + piece % 4 : block;
    if (block >= 0) PrefetchToL2(job.values + place * piece_bytes, piece_bytes);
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

  // For blocks that fill a half, with a lane for each. Returns the bytes of W that TMA brings.
  __device__ int FillWithBoxes(const Tile& tile, int step, int column, const Slot& slot) const {
    const int64_t at = tile.range.first + step;
    const int block = Lane() < kHalves ? job.table.blocks[at * kHalves + Lane()] : kNoBlock;
    const unsigned halves = __ballot_sync(kFullWarp, block >= 0);
    const int within = job.block_size - 1;
    const int down = Lane() * kHalfRows & within;
    const int x = job.work.left.transposed ? down : column & within;
    const int y = job.work.left.transposed ? column & within : down;
    const uint32_t to = slot.address + Lane() * kLeftBytes;
    slot.WaitUntilFree();
    LoadInput(tile.first_sample, column, slot);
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
  __device__ void FillWithChunks(const Tile& tile, int step, int column, const Slot& slot) const {
    constexpr int kCopyBytes = 8 * kChunkBytes;
    constexpr int kBlockBytes = kSide * kSide * kValueBytes;
    constexpr int kLineChunks = kSide * kValueBytes / kChunkBytes;
    constexpr int kQuarterBytes = kRightOffset / 4;
    constexpr int kQuarterBlocks = kQuarterBytes / kBlockBytes;
    struct alignas(sizeof(int) * std::min(kQuarterBlocks, 4)) Quarter {
      int blocks[kQuarterBlocks];
    };
    const int64_t at = tile.range.first + step;
    const auto* place = reinterpret_cast<const Quarter*>(job.table.blocks) + at * 4 + Lane() / 8;
    const Quarter quarter = *place;
    // The first steps find another tile's pieces in their slots.
    const int skip = NoBlockEither(step < kSlots ? 0 : kSlots);
    const std::byte* values = job.values + Lane() % 8 * kChunkBytes;
    asm("" : "+l"(values));  // Keeps the address whole: each block then costs one multiply-add.
    const uint32_t to = slot.address + Lane() / 8 * kQuarterBytes;
    slot.WaitUntilFree();
    LoadInput(tile.first_sample, column, slot);
    [&]<int... kCopy>(std::integer_sequence<int, kCopy...>) {
      (CopyChunkOfBlock<kBlockBytes, kCopy * kCopyBytes % kBlockBytes>(
           to + ((Lane() % 8) ^ (kCopy % kLineChunks)) * kChunkBytes + kCopy * kCopyBytes, values,
           quarter.blocks[kCopy * kCopyBytes / kBlockBytes], skip),
       ...);
    }(std::make_integer_sequence<int, kQuarterBytes / kCopyBytes>{});
    slot.landed.ExpectCopies();
  }

  __device__ Filled Fill(const Tile& tile, int step, const Slot& slot) const {
    const StepTable& table = job.table;
    const int64_t at = tile.range.first + step;
    const int column = table.columns[at * table.runs + box_run];
    Filled filled{kRightBytes<kWidth>, static_cast<unsigned>(table.masks[at])};
    if (job.block_size == 8) {
      FillWithChunks<8>(tile, step, column, slot);
    } else if (job.block_size == 16) {
      FillWithChunks<16>(tile, step, column, slot);
    } else if (job.block_size == 32) {
      FillWithChunks<32>(tile, step, column, slot);
    } else {
      filled.bytes += FillWithBoxes(tile, step, column, slot);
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
      if (leader) WaitForStores<std::min(kLinesPerTile, 2) - 1>();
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
    const int output = tile.range.panel * kPanelRows + half * kHalfRows;
    const bool f16 = job.work.dtype == DType::kF16;
    if (job.epilogue.features == FeatureAxis::kRows) {
      f16 ? StoreAs<DType::kF16, false>(map, output, tile.first_sample, sums, staging)
          : StoreAs<DType::kBF16, false>(map, output, tile.first_sample, sums, staging);
    } else {
      f16 ? StoreAs<DType::kF16, true>(map, output, tile.first_sample, sums, staging)
          : StoreAs<DType::kBF16, true>(map, output, tile.first_sample, sums, staging);
    }
  }

  // The first of this thread's two rows.
  __device__ int OutputOf(const Tile& tile) const {
    return tile.range.panel * kPanelRows + half * kHalfRows + RowInHalf();
  }

  __device__ __forceinline__ void StorePart(const Tile& tile, const Sums& sums) const {
    const Epilogue& epilogue = job.epilogue;
    const int output = OutputOf(tile);
    const int sample = tile.first_sample + Lane() % 4 * 2;
    const int samples_left = epilogue.samples - sample;
    const int64_t next_sample = PlaceOf(epilogue, 0, 1);
    float* part = job.parts + tile.part * epilogue.outputs * epilogue.samples;
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      if (output + 8 * i >= epilogue.outputs) break;
      float* to = part + PlaceOf(epilogue, output + 8 * i, sample);
      if (epilogue.features == FeatureAxis::kRows && epilogue.samples % 2 == 0) {
#pragma unroll
        for (int j = 0; j < kWidth / 8; ++j) {
          const float2 pair = {sums[4 * j + 2 * i], sums[4 * j + 2 * i + 1]};
          if (8 * j < samples_left) *reinterpret_cast<float2*>(to + 8 * j) = pair;
        }
        continue;
      }
#pragma unroll
      for (int j = 0; j < kWidth / 8; ++j, to += 8 * next_sample) {
        if (8 * j < samples_left) to[0] = sums[4 * j + 2 * i];
        if (8 * j + 1 < samples_left) to[next_sample] = sums[4 * j + 2 * i + 1];
      }
    }
  }

  __device__ __forceinline__ void AddBias(const Tile& tile, Sums& sums) const {
    const Epilogue& epilogue = job.epilogue;
    float bias[2];
#pragma unroll
    for (int i = 0; i < 2; ++i) {
      const int output = OutputOf(tile) + 8 * i;
      bias[i] = output < epilogue.outputs ? LoadValue(epilogue.bias, output, epilogue.dtype) : 0;
    }
#pragma unroll
    for (int i = 0; i < kSumsPerThread; ++i) sums[i] += bias[i / 2 % 2];
  }

  __device__ __forceinline__ void Finish(const Tile& tile, Sums& sums, std::byte* memory) const {
    if (job.work.has_plain_copies) {
      if (IsSpoiled(sums)) Repair(job, tile, half, sums);
      __syncwarp();
    }
    if (job.parts != nullptr) return StorePart(tile, sums);
    const Epilogue& epilogue = job.epilogue;
    const uint32_t staging = SharedAddress(memory);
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
  // The box of X that this lane loads in each step.
  bool has_box;
  int box_run;
  int box_sample;
  int box_offset;
};

}  // namespace sparsed::cuda::hopper
