#include "kernels/cuda/runtime/launch.cuh"
#include "kernels/cuda/spmv/tiling.h"

namespace sparsed::cuda {
namespace {

// Row r takes up the work from offsets[r] + r to offsets[r + 1] + r: its entries, then its end.
template <typename Offset>
absl::StatusOr<Tiling> Cut(const Offset* offsets, int64_t rows, int64_t entries, Stream& stream) {
  const int64_t count = CeilDiv(entries + rows, Tile::kWork);
  Tiling tiling{count};
  const int64_t padded_rows = CeilDiv(rows, Tile::kRowAlignment) * Tile::kRowAlignment;
  SPARSED_ASSIGN_OR_RETURN(tiling.tiles, stream.AllocateScratch((count + 1) * sizeof(Tile)));
  SPARSED_ASSIGN_OR_RETURN(tiling.row_ends, stream.AllocateScratch(padded_rows * sizeof(uint16_t)));
  Tile* tiles = tiling.tiles.data<Tile>();
  uint16_t* row_ends = tiling.row_ends.data<uint16_t>();

  SPARSED_RETURN_IF_ERROR(ForEach(count + 1, stream, [=] __device__(int64_t tile) {
    if (tile == count) {
      tiles[tile] = {entries, static_cast<int32_t>(rows), 0};
      return;
    }
    const int64_t cut = tile * Tile::kWork;
    const int64_t row = PartitionPoint(rows, [=](int64_t r) { return offsets[r + 1] + r < cut; });
    const int64_t row_start = offsets[row] + row;
    const int64_t first_tile = (row_start + Tile::kSnap) / Tile::kWork;
    tiles[tile] = {first_tile < tile ? cut - row : offsets[row], static_cast<int32_t>(row),
                   static_cast<int32_t>(first_tile < tile ? tile - first_tile : 0)};
  }));

  SPARSED_RETURN_IF_ERROR(ForEach(padded_rows, stream, [=] __device__(int64_t row) {
    if (row >= rows) {
      row_ends[row] = 0;
      return;
    }
    // A cut never moves back past the end of a row, so that end stays in the tile it fell in.
    const int64_t tile = (offsets[row + 1] + row) / Tile::kWork;
    row_ends[row] = static_cast<uint16_t>(offsets[row + 1] - tiles[tile].entry);
  }));

  SPARSED_ASSIGN_OR_RETURN(
      const int64_t first_split,
      FindFirst(count, stream, [=] __device__(int64_t t) { return tiles[t].earlier_tiles > 0; }));
  tiling.splits_rows = first_split < count;
  return tiling;
}

}  // namespace

absl::StatusOr<Tiling> CutIntoTiles(const CsrPattern& pattern, Stream& stream) {
  return VisitIndex(pattern.offsets.dtype(), [&]<typename Offset>(Offset) {
    return Cut(pattern.offsets.data<Offset>(), pattern.rows, pattern.entries(), stream);
  });
}

}  // namespace sparsed::cuda
