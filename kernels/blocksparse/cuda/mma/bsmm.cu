#include <bit>
#include <cmath>

#include "kernels/blocksparse/cuda/epilogue.cuh"
#include "kernels/blocksparse/cuda/mma/products.h"
#include "kernels/blocksparse/cuda/mma/tile.cuh"
#include "kernels/runtime/cuda/reduce.cuh"

namespace sparsed::cuda::mma {
namespace {

// Tiles of samples that are worked on together, so that they share W, and X stays in L2.
constexpr unsigned kBandTiles = 8;

struct BsmmJob {
  const int32_t* offsets;
  const int32_t* indices;
  const int32_t* order;  // Null for 0, 1, 2...
  const std::byte* values;
  ActivationView x;
  Epilogue epilogue;
  Arithmetic arithmetic;
  bool transpose;
  int block_shift;
  unsigned strips;
  unsigned sample_tiles;
  Workspace* workspace;
};

struct TileCorner {
  int output;
  unsigned sample;
};

// A thread block takes a strip of one block row for one tile of samples. The row's blocks stand
// side by side along the depth, opposite the features of X that they meet. W is read once for each
// tile, and X once for each strip that needs it.
template <typename Tile>
__device__ __forceinline__ TileCorner SumTile(const BsmmJob& job, const Tile& tile,
                                              unsigned index) {
  constexpr int kBytes = Tile::kValueBytes;
  const int shift =
      Tile::kStrip < kTallestStrip ? std::countr_zero(unsigned{Tile::kStrip}) : job.block_shift;
  const int mask = (1 << shift) - 1;

  const unsigned band = index / job.strips / kBandTiles * kBandTiles;
  const unsigned band_width = min(kBandTiles, job.sample_tiles - band);
  const unsigned within = index - band * job.strips;
  const int first_output = within / band_width * Tile::kStrip;
  const unsigned first_sample = (band + within % band_width) * Tile::kWidth;
  const int begin = job.offsets[first_output >> shift];
  const int end = job.offsets[(first_output >> shift) + 1];

  // Lane l holds the l-th block of a stage. It is read a stage early, to hide the wait.
  struct Block {
    int first_input;  // Far outside X if the row has ended.
    int index;
  };
  const auto look = [&](int stage) {
    const int at = begin + (int64_t{stage} * Tile::kDepth >> shift) + threadIdx.x % kWarpSize;
    if (at >= end) return Block{INT32_MIN, -1};
    return Block{job.indices[at] << shift, job.order == nullptr ? at : job.order[at]};
  };
  static_assert(Tile::kDepth / Tile::kStrip <= kWarpSize);
  Block next = look(0);
  const auto fill = [&](unsigned stage, const auto& x, const auto& w) {
    const Block blocks = next;
    next = look(stage + 1);
    const int skipped = stage * Tile::kDepth & mask;  // Of a block that is deeper than a stage.
    w.Fill([&](int row, int k, bool along_depth) {
      const int block = __shfl_sync(kFullWarp, blocks.index, k >> shift);
      const int output = (first_output & mask) + row;
      const int input = skipped + (k & mask);
      const int place = along_depth ? (output << shift) + input : (input << shift) + output;
      return Chunk{job.values + ((int64_t{max(block, 0)} << 2 * shift) + place) * kBytes,
                   block >= 0};
    });
    x.Fill([&](int sample, int k, bool along_depth) {
      const int first_input = __shfl_sync(kFullWarp, blocks.first_input, k >> shift);
      return job.x.At<kBytes>(first_input + skipped + (k & mask), first_sample + sample,
                              !along_depth);
    });
  };
  tile.Sum(CeilDiv(int64_t{end - begin} << shift, Tile::kDepth), job.arithmetic,
           !job.x.along_samples, !job.transpose, fill);
  return {first_output, first_sample};
}

template <typename Tile>
__global__ void __launch_bounds__(kThreads) BsmmKernel(const BsmmJob job) {
  extern __shared__ __align__(16) std::byte shared[];
  const Tile tile(shared);
  const TileCorner corner = SumTile(job, tile, blockIdx.x);

  // Neighbouring lanes take up to four runs of a line of the result, and then the next line. They
  // so read different banks, and write whole sectors.
  const bool rows = job.x.along_samples;
  const unsigned lines = rows ? Tile::kStrip : Tile::kWidth;
  const unsigned together = min(4, (rows ? Tile::kWidth : Tile::kStrip) / kRunValues);
#pragma unroll 1
  for (unsigned i = threadIdx.x; i < Tile::kStrip * Tile::kWidth / kRunValues; i += kThreads) {
    const int line = i / together & (lines - 1);
    const int first = (i % together + i / together / lines * together) * kRunValues;
    FinishRun(job.epilogue, int64_t{line} + (rows ? corner.output : corner.sample),
              int64_t{first} + (rows ? corner.sample : corner.output),
              [&](int j) { return tile.Total(rows ? line : first + j, rows ? first + j : line); });
  }
}

// Computes the outputs that are NaN again. There is seldom anything to do, so a few blocks loop
// over all the tiles.
template <typename Tile>
__global__ void __launch_bounds__(kThreads) RepairKernel(const BsmmJob job) {
  extern __shared__ __align__(16) std::byte shared[];
  LetNextKernelStart();
  WaitForEarlierKernels();
  if (__ldcg(&job.workspace->needs_repair) == 0) return;
  const Epilogue& epilogue = job.epilogue;
  const bool rows = job.x.along_samples;
  const Tile tile(shared);
  for (int64_t index = blockIdx.x; index < int64_t{job.strips} * job.sample_tiles;
       index += gridDim.x) {
    const TileCorner corner = SumTile(job, tile, index);
#pragma unroll 1
    for (unsigned i = threadIdx.x; i < Tile::kStrip * Tile::kWidth; i += kThreads) {
      const int row = rows ? i / Tile::kWidth : i % Tile::kStrip;
      const int place = rows ? i % Tile::kWidth : i / Tile::kStrip;
      const int64_t output = int64_t{corner.output} + row;
      const int64_t sample = int64_t{corner.sample} + place;
      if (output >= epilogue.outputs || sample >= epilogue.samples) continue;
      if (isnan(LoadValue(epilogue.result, PlaceOf(epilogue, output, sample), epilogue.dtype))) {
        FinishSum(epilogue, output, sample, tile.Total(row, place));
      }
    }
  }
  if (IsLastBlock(&job.workspace->ticket) && threadIdx.x == 0) job.workspace->needs_repair = 0;
}

template <typename Tile>
BsmmJob JobFor(const Assembly& blocks, int block_size, const BsmmOperands& operands,
               const AlignedMatrix& x, Stream& stream) {
  const Epilogue epilogue(operands);
  return {.offsets = blocks.pattern.offsets.data<int32_t>(),
          .indices = blocks.pattern.indices.data<int32_t>(),
          .order = blocks.map.order.data<int32_t>(),
          .values = operands.values.data(),
          .x = ActivationView(x, operands.features),
          .epilogue = epilogue,
          .arithmetic = ArithmeticFor(epilogue.dtype, operands.allow_tf32),
          .transpose = operands.transpose,
          .block_shift = std::countr_zero(static_cast<unsigned>(block_size)),
          .strips = static_cast<unsigned>(CeilDiv(epilogue.outputs, Tile::kStrip)),
          .sample_tiles = static_cast<unsigned>(CeilDiv(operands.samples, Tile::kWidth)),
          .workspace = AsCuda(stream).workspace()};
}

}  // namespace

absl::Status Bsmm(const Assembly& blocks, int block_size, const BsmmOperands& operands,
                  Stream& stream) {
  const DType dtype = operands.result.dtype();
  const bool few = operands.samples <= kFewSamples;
  if (few && dtype != DType::kF32) return BsmmOfFewSamples(blocks, block_size, operands, stream);
  SPARSED_ASSIGN_OR_RETURN(const AlignedMatrix x,
                           AlignInput(operands.x, operands.samples, operands.features, stream));
  const auto launch = [&]<typename Tile>(Tile*) {
    const BsmmJob job = JobFor<Tile>(blocks, block_size, operands, x, stream);
    return Launch<Tile>(BsmmKernel<Tile>, int64_t{job.strips} * job.sample_tiles, job, stream);
  };
  return few ? VisitTile<4, true>(block_size, launch) : VisitWideTile(dtype, block_size, launch);
}

absl::Status Repair(const Assembly& blocks, int block_size, const BsmmOperands& operands,
                    const AlignedMatrix& x, bool overlap, Stream& stream) {
  // Even idle blocks take time, so a shorter product gets fewer.
  constexpr double kMultiplyAddsPerBlock = 1 << 26;
  constexpr double kMaxBlocks = 256;  // About two on each multiprocessor.
  const double wanted =
      std::ceil(1.0 * operands.values.size() * operands.samples / kMultiplyAddsPerBlock);
  const auto thread_blocks = static_cast<int64_t>(std::min(wanted, kMaxBlocks));
  return VisitWideTile(operands.result.dtype(), block_size, [&]<typename Tile>(Tile*) {
    const BsmmJob job = JobFor<Tile>(blocks, block_size, operands, x, stream);
    return Launch<Tile>(RepairKernel<Tile>, thread_blocks, job, stream, overlap);
  });
}

}  // namespace sparsed::cuda::mma
