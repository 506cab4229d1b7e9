// The form in which the SpMV kernels read a pattern.
//
// The rows are cut into tiles, one for each thread block. A tile's values stay where CSR has them.
// Its rows and columns are written again as its *code*, in the form that takes the fewest bytes:
//
//   kOffsets    row starts | 16 bits an entry, counted from the tile's first column
//   kCsr        row starts, and the columns are read from CSR
//   k...Runs    a RunMask for every 32 rows | the Runs | their lists of columns
//
// Row starts are 16 bits each, and count from the tile's first entry.
//
// A scattered matrix may also have a Clustering, which then serves its products with one vector.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/runtime/device.h"
#include "kernels/sparse/csr.h"

namespace sparsed::cuda::spmv {

// Codes are placed and copied in units of this many bytes.
inline constexpr int kChunk = 16;

enum class Form : uint8_t { kEqualRuns, kSlidingRuns, kOffsets, kCsr };
inline constexpr int kForms = 4;

// Whole rows, or a piece of one row that is too long for a tile.
struct alignas(kChunk) Tile {
  // Loads start at a multiple of this many entries, so that a warp reads whole lines.
  static constexpr int kAlignment = 32;
  // The entries that a block has room for, those that it skips included.
  static constexpr int kCapacity = 2048;
  static constexpr int kMaxEntries = kCapacity - kAlignment;
  static constexpr int kMaxRows = 1024;

  int64_t entry;
  int32_t row;
  int32_t piece;         // Its number among the pieces of all rows, or -1.
  uint32_t code;         // Where its code starts, in chunks.
  int32_t first_column;  // For kOffsets, and zero otherwise.
  uint16_t entries;
  uint16_t rows;
  uint16_t code_chunks;
  Form form;

  SPARSED_HOST_DEVICE bool has_runs() const { return form <= Form::kSlidingRuns; }
  // How many entries before the tile's first an aligned load also reads. A list of 16-bit columns
  // starts with that many zeros.
  SPARSED_HOST_DEVICE int skipped() const { return static_cast<unsigned>(entry) % kAlignment; }

  // Places and lengths within the code, in bytes.
  SPARSED_HOST_DEVICE int starts_bytes() const { return (rows + 8) / 8 * kChunk; }
  SPARSED_HOST_DEVICE int runs_at() const { return (rows + 31) / 32 * 8; }
};

// Neighbouring rows that have one list of columns: as it is in kEqualRuns (the unknowns of a node),
// or moved up by one from row to row in kSlidingRuns (a stencil). Runs whose columns differ by a
// constant share the list. For row r of the tile:
struct Run {
  int32_t entry;   // Its first entry is entry + r * length.
  uint32_t shift;  // Added to each column of the list, with r if it slides, modulo 2^32.
  uint16_t length;
  uint16_t list;  // In 32-bit words from the start of the code.
};

struct alignas(8) RunMask {
  uint32_t starts;   // A bit for each row that starts a run.
  int32_t last_run;  // The last that starts before these rows, or -1.
};

// A row that is cut into pieces.
struct SplitRow {
  int32_t row;
  int32_t first_piece;
  int32_t pieces;
};

struct Tiling {
  int64_t count = 0;
  DeviceArray tiles;
  DeviceArray split_rows;
  int split_count = 0;
  int piece_count = 0;
};

// The place of f32 or f64 in an array with an element for each. No other type compiles.
template <typename T>
  requires(IsReal(DTypeOf<T>()))
inline constexpr int kPrecision = std::is_same_v<T, double>;

// What choosing the tiles' forms finds out.
struct TileStats {
  using Count = unsigned long long;  // As atomicAdd takes it.

  std::array<Count, kForms> entries;  // By form.
  Count code_chunks;
  // A sample of the entries, and the lines of x that they touch when a warp takes 32 at a time.
  Count sampled;
  Count lines;
  // The entries of a sample of whole tiles, and about how many sectors of x each of those touches.
  Count surveyed;
  Count sectors;
  // The most shared memory that a tile needs, in f32 and in f64: for vectors, and for columns.
  std::array<int, 2> vector_bytes;
  std::array<int, 2> column_bytes;

  int64_t in(Form form) const { return static_cast<int64_t>(entries[static_cast<int>(form)]); }
  int64_t in_runs() const { return in(Form::kEqualRuns) + in(Form::kSlidingRuns); }
};

// Rows that share many columns, wherever they are in the matrix. A block takes a cluster.
struct alignas(kChunk) Cluster {
  static constexpr int kMaxColumns = 2048;

  int32_t first_row;  // In Clustering::rows.
  int32_t rows;
  uint32_t first_column;  // In Clustering::columns.
  int32_t columns;
};

// A row is read in aligned pairs of entries, so its first and last pair may each hold an entry of
// another row. A pair's code has 16 bits for each entry: the place of its column in the cluster's
// list, counted from 1, or 0 for an entry of another row.
struct ClusteredRow {
  int32_t row;
  uint32_t first_pair;  // Of the matrix's values.
  uint32_t first_code;  // Its codes end where those of the next ClusteredRow start.
};

// The rows in an order that puts neighbours in the graph of the matrix together. Empty unless that
// saves most gathers from x.
struct Clustering {
  int64_t count = 0;
  int most_columns = 0;
  DeviceArray clusters;  // The largest first.
  DeviceArray rows;      // And one more, which ends the last.
  DeviceArray columns;   // The distinct columns of each cluster, in rising order.
  DeviceArray codes;

  int64_t bytes() const {
    return clusters.bytes() + rows.bytes() + columns.bytes() + codes.bytes();
  }
};

struct DeviceProperties {
  int multiprocessors = 0;
  bool hopper = false;  // Has bulk copies, and overlaps launches.
};

struct Layout {
  CsrPattern pattern;
  DeviceProperties card;
  Tiling tiling;
  TileStats stats{};
  DeviceArray code;
  Clustering clustering;
};

}  // namespace sparsed::cuda::spmv
