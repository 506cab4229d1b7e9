// The form in which the SpMV kernels read a pattern.
//
// The rows are cut into tiles, one for each thread block. A tile's values stay where CSR has them.
// Its rows and columns are written again as its *code*, in the form that takes the fewest bytes:
//
//   kOffsets    row starts | 16 bits an entry, counted from the tile's first column
//   kPages      32 pages | row starts | 16 bits an entry: a page, and a column within it
//   kCsr        row starts, and the columns are read from CSR
//   k...Runs    a RunMask for every 32 rows | the Runs | their lists of columns
//
// Row starts are 16 bits each, and count from the tile's first entry.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/runtime/device.h"
#include "kernels/sparse/csr.h"

namespace sparsed::cuda::spmv {

// Codes are placed and copied in units of this many bytes.
inline constexpr int kChunk = 16;

inline constexpr int kPages = 32;
inline constexpr int kPageBits = 11;

enum class Form : uint8_t { kEqualRuns, kSlidingRuns, kOffsets, kPages, kCsr };
inline constexpr int kForms = 5;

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
  SPARSED_HOST_DEVICE static constexpr int StartsAt(Form form) {
    return form == Form::kPages ? kPages * sizeof(int32_t) : 0;
  }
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
  // The most shared memory that a tile needs, in f32 and in f64: for vectors, and for columns.
  std::array<int, 2> vector_bytes;
  std::array<int, 2> column_bytes;

  int64_t in(Form form) const { return static_cast<int64_t>(entries[static_cast<int>(form)]); }
  int64_t in_runs() const { return in(Form::kEqualRuns) + in(Form::kSlidingRuns); }
};

// The columns that are in use, numbered again from the most used one down. Empty unless a few of
// them hold much of a scattered matrix.
struct Ranking {
  DeviceArray columns;  // By rank.
  DeviceArray indices;  // The rank of each entry's column.
};

struct DeviceProperties {
  int multiprocessors = 0;
  int shared_bytes = 0;  // The most that a block may have.
  bool hopper = false;   // Has bulk copies, and overlaps launches.
};

struct Layout {
  CsrPattern pattern;
  DeviceProperties card;
  Tiling tiling;
  TileStats stats{};
  DeviceArray code;
  Ranking ranking;
};

}  // namespace sparsed::cuda::spmv
