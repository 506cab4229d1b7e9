// Chooses each tile's form, and writes its code. A block takes a tile.
#include <cub/block/block_scan.cuh>

#include "kernels/runtime/cuda/reduce.cuh"
#include "kernels/spmv/cuda/analysis.h"
#include "kernels/spmv/cuda/entries.cuh"
#include "kernels/spmv/cuda/hash.cuh"
#include "kernels/spmv/cuda/staged.cuh"

namespace sparsed::cuda::spmv {
namespace {

constexpr int kEncodeThreads = 128;
constexpr int kEncodeBlocks = 9;  // As many as a multiprocessor has shared memory for.
constexpr int kTilesPerSurvey = 8;

// What a range of rows would add to a code of runs.
struct RunCounts {
  uint16_t runs[2];  // By form.
  uint16_t heads;    // Rows that are not alike the one before them.
  uint16_t listed;   // The columns in the lists that they own.

  __device__ RunCounts operator+(const RunCounts& other) const {
    const auto add = [](int a, int b) { return static_cast<uint16_t>(a + b); };
    return {{add(runs[0], other.runs[0]), add(runs[1], other.runs[1])},
            add(heads, other.heads),
            add(listed, other.listed)};
  }
};

// A tile's pattern in shared memory. The whole block calls the functions that fill it.
struct TilePattern {
  static constexpr int kSlotBits = 9;
  static constexpr uint16_t kNoHead = UINT16_MAX;

  __device__ void Load(const Tile& tile, OffsetsView offsets, const int32_t* indices) {
    for (int i = threadIdx.x; indices != nullptr && i < tile.entries; i += kEncodeThreads) {
      columns[i] = indices[tile.entry + i];
    }
    for (int r = threadIdx.x; r <= tile.rows; r += kEncodeThreads) {
      starts[r] = r == 0 ? 0 : r == tile.rows ? tile.entries : offsets[tile.row + r] - tile.entry;
    }
    __syncthreads();
  }

  __device__ int length(int row) const { return starts[row + 1] - starts[row]; }
  __device__ int first_column(int row) const { return length(row) == 0 ? 0 : columns[starts[row]]; }

  // Whether the columns of two rows differ by a constant.
  __device__ bool AreAlike(int row, int other) const {
    const int count = length(row);
    const int shift = first_column(row) - first_column(other);
    bool alike = count == length(other);
    for (int i = 1; alike && i < count; ++i) {
      alike = columns[starts[row] + i] - columns[starts[other] + i] == shift;
    }
    return alike;
  }

  // Rows that are alike have the same slot.
  __device__ int SlotOf(int row) const {
    unsigned hash = length(row);
    for (int i = starts[row]; i < starts[row + 1]; ++i) {
      hash = Scramble(hash + columns[i] - columns[starts[row]]);
    }
    return HashToBits(hash, kSlotBits);
  }

  // Gives each head the list of the first row that it is alike. Where zeros were dropped, the
  // unknowns of a node differ from each other, but each is alike its counterpart in an earlier
  // node.
  __device__ void ShareLists(int rows) {
    int* first_in_slot = table;
    for (int i = threadIdx.x; i < 1 << kSlotBits; i += kEncodeThreads) first_in_slot[i] = rows;
    __syncthreads();
    for (int row = threadIdx.x; row < rows; row += kEncodeThreads) {
      if (owners[row] == kNoHead) continue;
      owners[row] = SlotOf(row);
      atomicMin(&first_in_slot[owners[row]], row);
    }
    __syncthreads();
    for (int row = threadIdx.x; row < rows; row += kEncodeThreads) {
      if (owners[row] == kNoHead) continue;
      const int first = first_in_slot[owners[row]];
      owners[row] = first < row && AreAlike(row, first) ? first : row;
    }
  }

  // Fills `owners` and `before`.
  __device__ void CountRuns(int rows, bool thorough) {
    for (int row = threadIdx.x; row < rows; row += kEncodeThreads) {
      owners[row] = row > 0 && AreAlike(row, row - 1) ? kNoHead : row;
    }
    if (thorough) ShareLists(rows);
    using Scan = cub::BlockScan<RunCounts, kEncodeThreads>;
    __shared__ Scan::TempStorage scan;
    RunCounts carried{};
    for (int first = 0; first <= rows; first += kEncodeThreads) {
      const int row = first + threadIdx.x;
      RunCounts prefix;
      RunCounts all;
      Scan(scan).ExclusiveScan(row < rows ? CountsOf(row) : RunCounts{}, prefix, RunCounts{},
                               std::plus(), all);
      if (row <= rows) before[row] = carried + prefix;
      carried = carried + all;
      __syncthreads();
    }
  }

  __device__ RunCounts CountsOf(int row) const {
    if (owners[row] != kNoHead) {
      return {{1, 1}, 1, static_cast<uint16_t>(owners[row] == row ? length(row) : 0)};
    }
    const int shift = first_column(row) - first_column(row - 1);
    return {{shift != 0, shift != 1 && length(row) > 0}};
  }

  int32_t columns[Tile::kMaxEntries];
  uint16_t starts[Tile::kMaxRows + 1];
  uint16_t owners[Tile::kMaxRows];       // For each head, the row whose list it uses.
  RunCounts before[Tile::kMaxRows + 1];  // Of the rows before each.
  int table[1 << kSlotBits];             // A hash table, for whichever step needs one.
};

struct Choice {
  bool forced;
  SpmvForm form;
  bool thorough;
  bool small_tiles;

  __device__ bool Allows(SpmvForm other) const { return !forced || form == other; }
};

__device__ int CodeBytes(const Tile& tile) {
  const int columns = tile.form == Form::kCsr ? 0 : tile.skipped() + tile.entries;
  return tile.starts_bytes() + columns * sizeof(uint16_t);
}

// Sets kOffsets if the columns lie close enough together.
__device__ void ChooseColumns(const TilePattern& pattern, Choice choice, Tile& tile) {
  int low = INT32_MAX;
  int high = 0;
  for (int i = threadIdx.x; i < tile.entries; i += kEncodeThreads) {
    low = min(low, pattern.columns[i]);
    high = max(high, pattern.columns[i]);
  }
  low = FoldOverBlock<kEncodeThreads>(low, [](int a, int b) { return min(a, b); });
  high = FoldOverBlock<kEncodeThreads>(high, [](int a, int b) { return max(a, b); });
  // In a tile of very few entries, the zeros before them outweigh the saving.
  const int least_entries = choice.forced ? 1 : tile.skipped() + 1;
  if (tile.entries < least_entries) return;
  if (choice.Allows(SpmvForm::kOffsets) && high - low <= UINT16_MAX) {
    tile.form = Form::kOffsets;
    tile.first_column = low;
  }
}

// Sets a form of runs if that takes clearly fewer bytes. Returns the length of the code.
__device__ int ChooseRuns(TilePattern& pattern, Choice choice, Tile& tile) {
  const int bytes = CodeBytes(tile);
  if (!choice.Allows(SpmvForm::kRuns) || tile.piece >= 0) return bytes;
  // A few lanes take each row of a run, so one much longer than the rest would hold the block up.
  const int longest = min(256, max(32, 4 * tile.entries / tile.rows));
  bool uneven = choice.small_tiles;
  for (int r = threadIdx.x; r < tile.rows; r += kEncodeThreads)
    uneven |= pattern.length(r) > longest;
  if (__syncthreads_or(uneven) && !choice.forced) return bytes;

  pattern.CountRuns(tile.rows, choice.thorough);
  const RunCounts all = pattern.before[tile.rows];
  const bool slides = all.runs[1] < all.runs[0];
  const int with_runs = tile.runs_at() + all.runs[slides] * sizeof(Run) + all.listed * 4;
  const int without = bytes + (tile.form == Form::kCsr ? tile.entries * 4 : 0);
  if (8 * with_runs >= 7 * without && !choice.forced) return bytes;
  tile.form = slides ? Form::kSlidingRuns : Form::kEqualRuns;
  tile.first_column = 0;
  return with_runs;
}

// Counts the distinct sectors of x that a tile reads in f64, but for a few whose hashes collide.
__device__ void SurveySectors(TilePattern& pattern, const Tile& tile, const int32_t* indices,
                              TileStats& stats) {
  constexpr int kHashBits = TilePattern::kSlotBits + 5;
  constexpr int kColumnsPerSector = 4;
  auto* seen = reinterpret_cast<unsigned*>(pattern.table);
  for (int i = threadIdx.x; i < 1 << TilePattern::kSlotBits; i += kEncodeThreads) seen[i] = 0;
  __syncthreads();
  int sectors = 0;
  for (int i = threadIdx.x; i < tile.entries; i += kEncodeThreads) {
    const unsigned hash = HashToBits(indices[tile.entry + i] / kColumnsPerSector, kHashBits);
    const unsigned bit = 1u << hash % 32;
    sectors += (atomicOr(&seen[hash / 32], bit) & bit) == 0;
  }
  sectors = SumOverBlock<kEncodeThreads>(sectors);
  if (threadIdx.x != 0) return;
  atomicAdd(&stats.surveyed, tile.entries);
  atomicAdd(&stats.sectors, sectors);
}

template <typename T>
__device__ void NoteSharedBytes(const Tile& tile, TileStats& stats) {
  const int staged = Staged<T>::Bytes(tile);
  atomicMax(&stats.column_bytes[kPrecision<T>], staged);
  atomicMax(&stats.vector_bytes[kPrecision<T>], tile.has_runs() ? staged : Terms<T>::Bytes(tile));
}

__global__ void __launch_bounds__(kEncodeThreads, kEncodeBlocks)
    ChooseForm(OffsetsView offsets, const int32_t* indices, Choice choice, Tile* tiles,
               TileStats* stats) {
  __shared__ TilePattern pattern;
  Tile tile = tiles[blockIdx.x];
  tile.form = Form::kCsr;
  tile.first_column = 0;
  int bytes = CodeBytes(tile);

  const int sampled = min(kEncodeThreads, tile.entries);
  const int line = threadIdx.x < sampled ? indices[tile.entry + threadIdx.x] / kWarpSize : -1;
  const int first_lane = __ffs(__match_any_sync(kFullWarp, line)) - 1;
  const int lines = __syncthreads_count(line >= 0 && first_lane == threadIdx.x % kWarpSize);
  if (blockIdx.x % kTilesPerSurvey == 0) SurveySectors(pattern, tile, indices, *stats);

  if (!choice.forced || choice.form < SpmvForm::kCsr) {
    pattern.Load(tile, offsets, indices);
    ChooseColumns(pattern, choice, tile);
    bytes = ChooseRuns(pattern, choice, tile);
  }
  if (threadIdx.x != 0) return;
  tile.code_chunks = CeilDiv(bytes, kChunk);
  tile.code = atomicAdd(&stats->code_chunks, tile.code_chunks);
  tiles[blockIdx.x] = tile;
  atomicAdd(&stats->entries[static_cast<int>(tile.form)], tile.entries);
  atomicAdd(&stats->sampled, sampled);
  atomicAdd(&stats->lines, lines);
  NoteSharedBytes<float>(tile, *stats);
  NoteSharedBytes<double>(tile, *stats);
}

__device__ void WriteRuns(TilePattern& pattern, const Tile& tile, bool thorough, std::byte* code) {
  pattern.CountRuns(tile.rows, thorough);
  const RunCounts* before = pattern.before;
  const int slides = tile.form == Form::kSlidingRuns;
  auto* runs = reinterpret_cast<Run*>(code + tile.runs_at());
  auto* lists = reinterpret_cast<int32_t*>(runs + before[tile.rows].runs[slides]);

  const int lane = threadIdx.x % kWarpSize;
  for (int row = threadIdx.x; row - lane < tile.rows; row += kEncodeThreads) {
    const bool starts = row < tile.rows && before[row + 1].runs[slides] > before[row].runs[slides];
    const unsigned mask = __ballot_sync(kFullWarp, starts);
    if (lane == 0) {
      reinterpret_cast<RunMask*>(code)[row / kWarpSize] = {mask, before[row].runs[slides] - 1};
    }
    if (!starts) continue;
    const int head =
        PartitionPoint(row, [&](int r) { return before[r + 1].heads < before[row + 1].heads; });
    const int owner = pattern.owners[head];
    runs[before[row].runs[slides]] = {
        .entry = pattern.starts[row] - row * pattern.length(row),
        .shift = static_cast<uint32_t>(pattern.first_column(row) - pattern.first_column(owner)) -
                 row * slides,
        .length = static_cast<uint16_t>(pattern.length(row)),
        .list =
            static_cast<uint16_t>(lists + before[owner].listed - reinterpret_cast<int32_t*>(code))};
  }
  for (int i = threadIdx.x; i < before[tile.rows].listed; i += kEncodeThreads) {
    const int owner = PartitionPoint(tile.rows, [&](int r) { return before[r + 1].listed <= i; });
    lists[i] = pattern.columns[pattern.starts[owner] + i - before[owner].listed];
  }
}

__global__ void __launch_bounds__(kEncodeThreads, kEncodeBlocks)
    WriteTile(OffsetsView offsets, const int32_t* indices, const Tile* tiles, bool thorough,
              std::byte* all_code) {
  __shared__ TilePattern pattern;
  const Tile tile = tiles[blockIdx.x];
  std::byte* code = all_code + int64_t{tile.code} * kChunk;
  pattern.Load(tile, offsets, tile.form == Form::kCsr ? nullptr : indices);
  if (tile.has_runs()) return WriteRuns(pattern, tile, thorough, code);

  auto* starts = reinterpret_cast<uint16_t*>(code);
  for (int r = threadIdx.x; r <= tile.rows; r += kEncodeThreads) starts[r] = pattern.starts[r];
  if (tile.form == Form::kCsr) return;
  uint16_t* columns = starts + tile.starts_bytes() / sizeof(uint16_t) + tile.skipped();
  for (int i = threadIdx.x; i < tile.entries; i += kEncodeThreads) {
    columns[i] = pattern.columns[i] - tile.first_column;
  }
}

}  // namespace

absl::StatusOr<TileStats> ChooseForms(const CsrPattern& pattern, const Tiling& tiling,
                                      const SpmvPlanOptions& options, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray totals, stream.AllocateScratch(sizeof(TileStats)));
  SPARSED_RETURN_IF_ERROR(stream.Zero(totals.data(), totals.bytes()));
  const Choice choice{options.form.has_value(), options.form.value_or(SpmvForm::kCsr),
                      options.thorough, HasSmallTiles(pattern, tiling)};
  ChooseForm<<<tiling.count, kEncodeThreads, 0, Native(stream)>>>(
      OffsetsView(pattern.offsets), pattern.indices.data<int32_t>(), choice,
      tiling.tiles.data<Tile>(), totals.data<TileStats>());
  SPARSED_RETURN_IF_ERROR(Check(cudaGetLastError(), "ChooseForm"));
  TileStats stats;
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&stats, totals.data(), sizeof(stats)));
  return stats;
}

absl::StatusOr<DeviceArray> WriteCode(const CsrPattern& pattern, const Tiling& tiling,
                                      const TileStats& stats, const SpmvPlanOptions& options,
                                      Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray code, stream.AllocateScratch(stats.code_chunks * kChunk));
  SPARSED_RETURN_IF_ERROR(stream.Zero(code.data(), code.bytes()));
  WriteTile<<<tiling.count, kEncodeThreads, 0, Native(stream)>>>(
      OffsetsView(pattern.offsets), pattern.indices.data<int32_t>(), tiling.tiles.data<Tile>(),
      options.thorough, code.data());
  SPARSED_RETURN_IF_ERROR(Check(cudaGetLastError(), "WriteTile"));
  SPARSED_RETURN_IF_ERROR(stream.Synchronize());
  return code;
}

}  // namespace sparsed::cuda::spmv
