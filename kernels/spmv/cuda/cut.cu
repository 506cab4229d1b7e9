// Cuts a pattern into tiles.
#include "kernels/primitives/cuda/scan.h"
#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/spmv/cuda/analysis.h"

namespace sparsed::cuda::spmv {
namespace {

struct SplitCounts {
  int rows;
  int pieces;
};

struct Walk {
  OffsetsView offsets;
  int64_t rows;
  int64_t stretches;
  int64_t work;  // Of a stretch: its entries and its rows, as in the merge path.
  // Each stretch's number of tiles after the first walk, and its first tile before the second.
  int64_t* firsts;
  // Null in the first walk.
  Tile* tiles;
  SplitRow* split_rows;
  SplitCounts* counts;
};

// How many rows from `row` on go into one tile: at least one. The whole warp calls it.
__device__ int RowsThatFit(OffsetsView offsets, int64_t row, int64_t end) {
  const int lane = threadIdx.x % kWarpSize;
  const auto lanes_that_fit = [&](int rows) {
    const bool fits = rows <= Tile::kMaxRows && row + rows <= end &&
                      offsets[row + rows] - offsets[row] <= Tile::kMaxEntries;
    return __popc(__ballot_sync(kFullWarp, fits));
  };
  int rows = kWarpSize * lanes_that_fit(kWarpSize * (lane + 1));
  rows = max(1, rows + lanes_that_fit(rows + lane + 1));
  if (row + rows == end) return rows;
  // Ends the tile on an aligned row, at the cost of at most an eighth of its rows, so that the next
  // tile writes whole sectors of the result.
  const int alignment = min(kWarpSize, 1 << (31 - __clz(rows / 8 | 1)));
  return rows - static_cast<int>((row + rows) % alignment);
}

// A warp walks through each stretch, and fills one tile after another.
__global__ void WalkStretches(const Walk walk) {
  const int64_t stretch = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  if (stretch >= walk.stretches) return;
  const int64_t bound = (stretch + lane % 2) * walk.work;
  const int64_t edge =
      PartitionPoint(walk.rows, [&](int64_t row) { return walk.offsets[row] + row < bound; });
  const int64_t end = __shfl_sync(kFullWarp, edge, 1);

  int64_t tile = walk.tiles == nullptr ? 0 : walk.firsts[stretch];
  for (int64_t row = __shfl_sync(kFullWarp, edge, 0); row < end;) {
    const int rows = RowsThatFit(walk.offsets, row, end);
    const int64_t entry = walk.offsets[row];
    const int64_t entries = walk.offsets[row + rows] - entry;
    const int pieces = max(1, static_cast<int>(CeilDiv(entries, Tile::kMaxEntries)));
    if (walk.tiles != nullptr) {
      // The order in which rows get their pieces' numbers changes no sum.
      int piece = -1;
      if (pieces > 1 && lane == 0) {
        piece = atomicAdd(&walk.counts->pieces, pieces);
        walk.split_rows[atomicAdd(&walk.counts->rows, 1)] = {static_cast<int>(row), piece, pieces};
      }
      piece = __shfl_sync(kFullWarp, piece, 0);
      for (int i = lane; i < pieces; i += kWarpSize) {
        const int64_t begin = entries * i / pieces;
        walk.tiles[tile + i] = {
            .entry = entry + begin,
            .row = static_cast<int32_t>(row),
            .piece = piece + i,
            .entries = static_cast<uint16_t>(entries * (i + 1) / pieces - begin),
            .rows = static_cast<uint16_t>(rows)};
      }
    }
    tile += pieces;
    row += rows;
  }
  if (walk.tiles == nullptr && lane == 0) walk.firsts[stretch] = tile;
}

absl::Status Launch(const Walk& walk, Stream& stream) {
  constexpr int kWarps = 4;
  WalkStretches<<<CeilDiv(walk.stretches, kWarps), kWarps * kWarpSize, 0, Native(stream)>>>(walk);
  return Check(cudaGetLastError(), "WalkStretches");
}

}  // namespace

absl::StatusOr<Tiling> CutIntoTiles(const CsrPattern& pattern, int64_t stretches, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray firsts, stream.Allocate(DType::kI64, stretches + 1));
  Walk walk{.offsets = OffsetsView(pattern.offsets),
            .rows = pattern.rows,
            .stretches = stretches,
            .work = CeilDiv(pattern.entries() + pattern.rows, stretches),
            .firsts = firsts.data<int64_t>()};
  SPARSED_RETURN_IF_ERROR(Launch(walk, stream));
  SPARSED_RETURN_IF_ERROR(ExclusiveSum(walk.firsts, stretches + 1, stream));
  Tiling tiling;
  SPARSED_ASSIGN_OR_RETURN(tiling.count, stream.ReadIndex(firsts, stretches));

  const int64_t most_split_rows = pattern.entries() / Tile::kMaxEntries;
  SPARSED_ASSIGN_OR_RETURN(tiling.tiles, stream.AllocateScratch(tiling.count * sizeof(Tile)));
  SPARSED_ASSIGN_OR_RETURN(tiling.split_rows,
                           stream.AllocateScratch(most_split_rows * sizeof(SplitRow)));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray counts, stream.AllocateScratch(sizeof(SplitCounts)));
  SPARSED_RETURN_IF_ERROR(stream.Zero(counts.data(), counts.bytes()));
  walk.tiles = tiling.tiles.data<Tile>();
  walk.split_rows = tiling.split_rows.data<SplitRow>();
  walk.counts = counts.data<SplitCounts>();
  SPARSED_RETURN_IF_ERROR(Launch(walk, stream));
  SplitCounts found;
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&found, walk.counts, sizeof(found)));
  tiling.split_count = found.rows;
  tiling.piece_count = found.pieces;
  return tiling;
}

}  // namespace sparsed::cuda::spmv
