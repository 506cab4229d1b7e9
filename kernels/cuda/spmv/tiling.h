// Cuts a CSR pattern into tiles of equal work, one for each thread block.
//
// The cuts follow the merge path of Merrill and Garland ("Merge-based Parallel Sparse Matrix-Vector
// Multiplication", SC 2016): an entry and the end of a row each count as one unit of work, so
// neither a huge row nor a million empty ones can overload a block. Because the matrix stays, the
// cuts are searched for once, and a cut that falls near a row's start moves back to it. Only long
// rows are then split between tiles, and most matrices have none.
#pragma once

#include <cstdint>

#include "kernels/core/csr.h"
#include "kernels/core/device.h"

namespace sparsed::cuda {

// Where a tile starts. It ends where the next one starts.
struct alignas(16) Tile {
  // The entries that a block has room for.
  static constexpr int kCapacity = 2048;
  // A tile's loads start at a multiple of this many entries, so that a warp reads whole sectors.
  static constexpr int kEntryAlignment = 32;
  // Row ends are copied 16 bytes at a time.
  static constexpr int kRowAlignment = 8;
  // How far a cut may move back. A row of this many entries or fewer is never split.
  static constexpr int kSnap = 96;
  // The work between two cuts before they move.
  static constexpr int kWork = kCapacity - kSnap - kEntryAlignment;

  int64_t entry;
  int32_t row;
  int32_t earlier_tiles;  // How many tiles before this one hold a part of `row`.
};

struct Tiling {
  int64_t count = 0;
  bool splits_rows = false;
  DeviceArray tiles;  // count + 1 of Tile.
  DeviceArray
      row_ends;  // A uint16_t a row: its end, counted from the start of the tile it ends in.

  int64_t bytes() const { return tiles.bytes() + row_ends.bytes(); }
};

// Waits for the stream.
absl::StatusOr<Tiling> CutIntoTiles(const CsrPattern& pattern, Stream& stream);

}  // namespace sparsed::cuda
