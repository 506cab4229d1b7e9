// The kernels of the symbolic phase, which finds C's pattern. symbolic.cc runs them in order.
#pragma once

#include "kernels/runtime/device.h"
#include "kernels/sparse/pattern_view.h"

namespace sparsed::cuda::spgemm {

// What the kernels leave for later ones and for the host, counted from zero.
struct PatternCounters {
  int64_t entries;  // Of C. This is the last element of Groups::entries.

  // From WeighRows.
  int64_t most_light_words;  // That the rows which are not merged can take in the pool.
  int64_t least_light_entries;
  int64_t rough_heavy_entries;  // A first lower bound, which needs no memory for each row.
  int64_t chunks;

  // From MeasureHeavyRows.
  struct Heavy {
    int64_t listed_chunks;
    int64_t products;
    int64_t least_entries;
    int64_t most_words;
    int64_t ranges;
    int64_t most_shares;
    int64_t bitmap_words;  // Asked for. Only those within the room were granted.
  } heavy;

  int64_t listed_ranges;
  int64_t listed_shares;
  int64_t pool_words;  // Asked for, likewise.
};

// What the symbolic phase knows of a row. It is light if its products and its entries in A each fit
// a tile, and otherwise heavy.
struct RowNote {
  SPARSED_HOST_DEVICE static RowNote Light(int weight, int length) {
    return {weight << 16 | length};
  }
  SPARSED_HOST_DEVICE static RowNote Heavy() { return {INT32_MIN}; }

  SPARSED_HOST_DEVICE bool heavy() const { return bits < 0; }
  // The room that a light row takes in a tile.
  SPARSED_HOST_DEVICE int weight() const { return heavy() ? 0 : bits >> 16; }
  // The row's length in C. Kernels that count it add straight to `bits`.
  SPARSED_HOST_DEVICE int length() const { return bits & (heavy() ? INT32_MAX : 0xffff); }

  int32_t bits;
};

// The last of a chain of blocks of columns in the pool. A block starts with the link before it.
struct PoolLink {
  // In `place`: the pool had no room, or the columns need none since they are merged.
  static constexpr int32_t kLost = -1;
  static constexpr int32_t kMerged = -2;
  static constexpr int kWords = 3;

  int32_t place = 0;
  int32_t count = 0;  // Of columns. Zero ends the chain.
  int32_t where = 0;  // They go in C, as their owner counts.
};

// Keeps sorted columns from when they are counted until C has room for them, which saves finding
// them twice. It may be too small, and may be dropped once it is filled.
struct Pool {
  SPARSED_HOST_DEVICE bool Holds(PoolLink link) const { return link.place >= 0 && capacity > 0; }

  int32_t* words = nullptr;
  int32_t capacity = 0;
};

// A warp takes a group of neighbouring rows. It merges them if all are very short, and otherwise
// packs the light ones into tiles.
struct Groups {
  int rows_per_group;
  int64_t count;
  RowNote* notes;
  // For each group and one more: its entries in C, and later the entries before it.
  int64_t* entries;
  PoolLink* kept;  // For each group.
};

struct SymbolicJob {
  PatternView a;
  const CsrPattern& b;
  Groups groups;
  PatternCounters* counters;
};

// Some entries of a heavy row of A. A row's chunks lie together, and the first describes the row.
struct Chunk {
  static constexpr int64_t kNoBitmap = -1;

  int32_t row;
  int32_t number;
  int32_t shares = 0;  // How many warps mark this chunk's products, if the row is spread.

  int32_t first_column = INT32_MAX;
  int32_t end_column = 0;
  int32_t longest = 0;  // The longest row of B that it meets. The row of C is no shorter.
  int32_t ranges = 0;
  int64_t products = 0;
  int64_t bitmap = kNoBitmap;  // Where that of a spread row starts. Bit 0 is `first_column`.
};

// One warp's range of the columns of a heavy row. A row's ranges lie together, in order.
struct Range {
  int32_t chunk;  // The row's first.
  int32_t number;
  int32_t length = 0;  // In C.
  PoolLink kept = {};
};

struct HeavyRows {
  DeviceArray chunks;
  int64_t chunk_count = 0;
  DeviceArray ranges;
  int64_t range_count = 0;
  DeviceArray bitmaps;  // Of the spread rows. Like the pool, they may be dropped once counted.
};

// Classifies the rows and fills the groups, where only merged rows get their lengths yet.
absl::Status WeighRows(const SymbolicJob& job, Stream& stream);

// Returns the chunks of the heavy rows, of which there are at most `most`. Spreads rows for as long
// as their bitmaps fit `bitmap_room` words.
absl::StatusOr<DeviceArray> MeasureHeavyRows(const SymbolicJob& job, int64_t most,
                                             int64_t bitmap_room, Stream& stream);

// Sets the bit of each column that a spread row has.
absl::Status MarkSpreadRows(const SymbolicJob& job, const HeavyRows& heavy, int64_t most_shares,
                            Stream& stream);

// These two add the lengths of their rows to the groups, and keep the columns in the pool.
absl::Status CountHeavyRows(const SymbolicJob& job, const HeavyRows& heavy, Pool pool,
                            Stream& stream);
absl::Status CountLightRows(const SymbolicJob& job, Pool pool, Stream& stream);

// Writes all of C's offsets, and the columns of the light rows that are merged or in the pool.
absl::Status PlaceRows(const SymbolicJob& job, Pool pool, const CsrPattern& c, Stream& stream);
// Writes the columns of the heavy rows that are in the pool.
absl::Status PlaceHeavyRows(const HeavyRows& heavy, Pool pool, const CsrPattern& c, Stream& stream);

// These two find and write the columns that the pool had no room for.
absl::Status RedoLightRows(const SymbolicJob& job, Pool pool, const CsrPattern& c, Stream& stream);
absl::Status RedoHeavyRows(const SymbolicJob& job, const HeavyRows& heavy, Pool pool,
                           const CsrPattern& c, Stream& stream);

}  // namespace sparsed::cuda::spgemm
