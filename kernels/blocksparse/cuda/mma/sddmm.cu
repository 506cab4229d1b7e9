#include <bit>

#include "kernels/blocksparse/cuda/element.cuh"
#include "kernels/blocksparse/cuda/mma/products.h"
#include "kernels/blocksparse/cuda/mma/tile.cuh"
#include "kernels/blocksparse/cuda/multiprocessors.h"
#include "kernels/blocksparse/cuda/parts.h"

namespace sparsed::cuda::mma {
namespace {

struct SddmmJob {
  const int32_t* offsets;
  const int32_t* indices;
  ActivationView dy;
  ActivationView x;
  void* result;  // For split sums, one part behind another.
  int64_t result_values;
  DType result_dtype;
  Arithmetic arithmetic;
  int block_rows;
  int block_shift;
  unsigned blocks_per_part;
  unsigned stages_per_part;
};

// Tiles are numbered without a table: a row's first is its offset in tiles, rounded down, plus one
// for each row above it. That leaves every row enough numbers, and at most one to spare.
__host__ __device__ int64_t FirstTile(int64_t row, int64_t offset, int blocks_per_tile) {
  return blocks_per_tile == 1 ? offset : offset / blocks_per_tile + row;
}

// A thread block takes a strip of one block row, for as many of its blocks as fill the tile's
// width, and sums over all samples or a part of them. The blocks share the strip of dY.
template <typename Tile>
__global__ void __launch_bounds__(kThreads) SddmmKernel(const SddmmJob job) {
  extern __shared__ __align__(16) std::byte shared[];
  constexpr int kBytes = Tile::kValueBytes;
  const int shift =
      Tile::kStrip < kTallestStrip ? std::countr_zero(unsigned{Tile::kStrip}) : job.block_shift;
  const int size = 1 << shift;
  const int blocks_per_tile = Tile::kWidth >> shift;
  const int strips = size / Tile::kStrip;

  const unsigned part = blockIdx.x / job.blocks_per_part;
  const int number = blockIdx.x % job.blocks_per_part / strips;
  const int top = blockIdx.x % strips * Tile::kStrip;
  const int row = PartitionPoint(job.block_rows - 1, [&](int64_t i) {
    return FirstTile(i + 1, job.offsets[i + 1], blocks_per_tile) <= number;
  });
  const int begin = job.offsets[row] +
                    (number - FirstTile(row, job.offsets[row], blocks_per_tile)) * blocks_per_tile;
  const int count = min(blocks_per_tile, job.offsets[row + 1] - begin);
  if (count <= 0) return;

  // Lane l holds the first column of the tile's l-th block, or one far outside X.
  const int lane = threadIdx.x % kWarpSize;
  const int first_column = lane < count ? job.indices[begin + lane] << shift : INT32_MIN;
  const unsigned first_stage = part * job.stages_per_part;
  const auto fill = [&](unsigned stage, const auto& x, const auto& dy) {
    const unsigned first_sample = (first_stage + stage) * Tile::kDepth;
    x.Fill([&](int place, int k, bool along_depth) {
      const int column =
          __shfl_sync(kFullWarp, first_column, place >> shift) + (place & (size - 1));
      return job.x.At<kBytes>(column, first_sample + k, along_depth);
    });
    dy.Fill([&](int i, int k, bool along_depth) {
      return job.dy.At<kBytes>((row << shift) + top + i, first_sample + k, along_depth);
    });
  };
  const Tile tile(shared);
  tile.Sum(job.stages_per_part, job.arithmetic, job.x.along_samples, job.x.along_samples, fill);

  for (int i = threadIdx.x; i < count * Tile::kStrip * size; i += kThreads) {
    const int column = i & (size - 1);
    const int line = (i >> shift) % Tile::kStrip;
    const int block = (i >> shift) / Tile::kStrip;
    StoreValue(
        job.result,
        part * job.result_values + (int64_t{begin + block} * size + top + line) * size + column,
        job.result_dtype, tile.Total(line, block * size + column));
  }
}

// As many as it takes to fill the card.
absl::StatusOr<int> SplitsFor(const BsrPattern& pattern, const SddmmOperands& operands,
                              Stream& stream) {
  if (operands.tiling.splits != 0) return operands.tiling.splits;
  SPARSED_ASSIGN_OR_RETURN(const int multiprocessors, CountMultiprocessors(stream));
  const int strip = std::min(pattern.block_size, kTallestStrip);
  const int64_t tiles = CeilDiv(pattern.value_count(), strip * kWideTile);
  const int64_t wanted = std::min(kBlocksPerMultiprocessor * multiprocessors / tiles,
                                  operands.samples / kMinSamplesPerPart);
  return static_cast<int>(
      std::clamp<int64_t>(wanted, 1, MaxSplits(pattern.value_count(), operands.samples)));
}

}  // namespace

absl::Status Sddmm(const BsrPattern& pattern, const SddmmOperands& operands, Stream& stream) {
  const DType dtype = operands.x.dtype();
  const int size = pattern.block_size;
  SPARSED_ASSIGN_OR_RETURN(const AlignedMatrix dy,
                           AlignInput(operands.dy, operands.samples, operands.features, stream));
  SPARSED_ASSIGN_OR_RETURN(const AlignedMatrix x,
                           AlignInput(operands.x, operands.samples, operands.features, stream));
  SPARSED_ASSIGN_OR_RETURN(const int splits, SplitsFor(pattern, operands, stream));
  DeviceArray sums = operands.result;
  if (splits > 1) {
    SPARSED_ASSIGN_OR_RETURN(sums, stream.Allocate(DType::kF32, splits * sums.size()));
  }
  SddmmJob job{.offsets = pattern.blocks.offsets.data<int32_t>(),
               .indices = pattern.blocks.indices.data<int32_t>(),
               .dy = ActivationView(dy, operands.features),
               .x = ActivationView(x, operands.features),
               .result = sums.data(),
               .result_values = operands.result.size(),
               .result_dtype = sums.dtype(),
               .arithmetic = ArithmeticFor(dtype, operands.allow_tf32),
               .block_rows = static_cast<int>(pattern.blocks.rows),
               .block_shift = std::countr_zero(static_cast<unsigned>(size))};
  const auto launch = [&]<typename Tile>(Tile*) {
    const int64_t tiles = FirstTile(job.block_rows, pattern.block_count(), Tile::kWidth / size);
    const int64_t blocks = tiles * (size / Tile::kStrip);
    job.blocks_per_part = static_cast<unsigned>(blocks);
    job.stages_per_part = static_cast<unsigned>(CeilDiv(operands.samples, splits * Tile::kDepth));
    return Launch<Tile>(SddmmKernel<Tile>, blocks * splits, job, stream);
  };
  SPARSED_RETURN_IF_ERROR(VisitWideTile(dtype, size, launch));
  return splits > 1 ? AddParts(sums, operands.result, /*overlap=*/false, stream) : absl::OkStatus();
}

}  // namespace sparsed::cuda::mma
