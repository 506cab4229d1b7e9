// The SpMV kernels' shapes and thresholds, as measured on an H100 and an H200. They depend only on
// the pattern, the type and the card, so a product has the same bits on every run.
#pragma once

#include <algorithm>

#include "kernels/spmv/cuda/layout.h"

namespace sparsed::cuda::spmv {

inline constexpr int kMaxThreads = 256;

// In-flight loads of x per thread. The runs kernel guards each load with a predicate register, and
// a thread has seven.
inline constexpr int kEntriesPerThread = 8;
inline constexpr int kRunLoads = 7;
inline constexpr int kWideLoads = 4;  // With several vectors or columns, and to fill shared memory.

// Resident blocks of kMaxThreads on a multiprocessor. In f32 the vector kernel has registers for
// one more. Only a matrix of many tiles uses that: smaller ones are cut to fill kBlocks.
inline constexpr int kBlocks = 5;
template <typename T>
inline constexpr int kVectorBlocks = sizeof(T) == 4 ? kBlocks + 1 : kBlocks;

// The most vectors in one launch, and how many one block multiplies if the matrix is mostly runs.
inline constexpr int kMaxVectors = 16;
inline constexpr int kVectorsPerBlock = 4;
inline constexpr int kSharingBlocks = 3;  // Such blocks on a multiprocessor.

// How many tiles ahead a block asks L2 for a tile's description.
inline constexpr int kLookAhead = 4096;

// Tiles for each multiprocessor, up to which a product's time is more latency than bandwidth.
inline constexpr int kMaxWaves = 16;

// The rows are first cut into stretches of equal work, and those into as few tiles as hold them. A
// matrix that cannot fill the card many times over gets the same number of tiles on each
// multiprocessor, however empty that leaves them.
inline int64_t StretchCount(const CsrPattern& pattern, const DeviceProperties& card) {
  constexpr int kMinWork = 256;
  constexpr int kTilesPerStretch = 32;
  const int64_t tiles = std::max(CeilDiv(pattern.entries(), Tile::kMaxEntries * 31 / 32),
                                 CeilDiv(pattern.rows, Tile::kMaxRows * 31 / 32));
  const int64_t waves = CeilDiv(tiles, card.multiprocessors);
  if (waves > kMaxWaves) return tiles / kTilesPerStretch;
  // While an earlier kernel still runs, blocks spread evenly over the multiprocessors only if each
  // gets at most two, or is filled completely.
  const int64_t even = waves <= 2 ? 2 : std::max<int64_t>(waves, kBlocks);
  return std::min(CeilDiv(pattern.entries() + pattern.rows, kMinWork), even * card.multiprocessors);
}

// Whether tiles are under half full. The product is then bound by latency, not by bandwidth.
inline bool HasSmallTiles(const CsrPattern& pattern, const Tiling& tiling) {
  return pattern.entries() + pattern.rows < tiling.count * (Tile::kCapacity / 2);
}

inline bool HasManyTiles(const Layout& layout) {
  return layout.tiling.count > kMaxWaves * layout.card.multiprocessors;
}

inline bool IsMostlyRuns(const Layout& layout) {
  return 2 * layout.stats.in_runs() > layout.pattern.entries();
}

// Whether a warp's entries mostly fall on different lines of x.
inline bool GathersWidely(const Layout& layout) {
  return 2 * layout.stats.lines > layout.stats.sampled;
}

// About how many sectors of x a product by tiles fetches from L2, as L1 keeps little between tiles.
inline int64_t GatheredSectors(const Layout& layout) {
  const double share = 1.0 * layout.stats.sectors / std::max(layout.stats.surveyed, 1ULL);
  return static_cast<int64_t>(share * layout.pattern.entries());
}

// Whether most entries lie far from their neighbours, so that x comes from L2 and not from L1.
inline bool IsScattered(const Layout& layout) {
  const int64_t entries = layout.pattern.entries();
  return 2 * GatheredSectors(layout) > entries && 4 * layout.stats.in(Form::kCsr) > 3 * entries;
}

// Coalesced products read A once between them. That gains nothing if the gathers from x dominate,
// or if serving a request takes longer than its product.
inline bool BenefitsFromCoalescing(const Layout& layout) {
  constexpr int64_t kMinEntries = 1 << 25;
  return layout.pattern.entries() >= kMinEntries &&
         (IsMostlyRuns(layout) || !GathersWidely(layout));
}

// Smaller blocks keep more loads in flight. But more blocks take more shared memory from L1, which
// a matrix that gathers from many lines of x needs.
inline int VectorThreads(const Layout& layout, DType dtype) {
  constexpr int kLongRow = 48;
  if (!HasManyTiles(layout)) return kMaxThreads;
  if (!IsMostlyRuns(layout)) {
    return dtype == DType::kF32 && !GathersWidely(layout) ? kMaxThreads / 2 : kMaxThreads;
  }
  // A tile of long rows has few of them, and in f32 twice as many such tiles fit in shared memory.
  const bool long_rows = layout.pattern.entries() >= kLongRow * layout.pattern.rows;
  return dtype == DType::kF32 && long_rows ? kMaxThreads / 4 : kMaxThreads / 2;
}
inline int ColumnThreads(const Layout& layout) {
  return IsMostlyRuns(layout) ? kMaxThreads / 2 : kMaxThreads;
}

// The lanes that share a row of a cluster, and the pairs of entries that each has in flight.
inline constexpr int kClusterLanes = 4;
inline constexpr int kClusterLoads = 4;
// A longer row would keep its few lanes busy long after the rest of the card has finished.
inline constexpr int kMaxClusteredRow = 512;
// The analysis has a fixed cost, which with fewer entries comes to about a hundred products.
inline constexpr int64_t kMinClusteredEntries = 1 << 22;

// The mean rows of a cell. Larger cells gather less of x, and smaller ones fill the card better.
inline int CellRows(const Layout& layout) {
  constexpr int kMinCellsPerMultiprocessor = 24;
  const int64_t cells = int64_t{kMinCellsPerMultiprocessor} * layout.card.multiprocessors;
  return static_cast<int>(std::clamp<int64_t>(layout.pattern.rows / cells, 64, 256));
}
// A cell of more than this many times the mean rows is cut into several clusters.
inline constexpr int kMaxCellRatio = 4;

// The most columns that the clusters may list between them, if they are to beat the tiles. The
// costs are in gathers: a row's values are read from anywhere, and its sum is written anywhere.
inline int64_t MostListedColumns(const Layout& layout) {
  constexpr int kGathersPerRow = 4;
  constexpr int kEntriesPerGather = 4;
  return GatheredSectors(layout) - kGathersPerRow * layout.pattern.rows -
         layout.pattern.entries() / kEntriesPerGather;
}

// Even the best clusters list about a column for each row.
inline bool MayCluster(const Layout& layout) {
  const CsrPattern& pattern = layout.pattern;
  return pattern.rows == pattern.columns && pattern.entries() >= kMinClusteredEntries &&
         IsScattered(layout) && MostListedColumns(layout) > pattern.rows;
}

// In a mesh, most rows that are two steps apart are joined by several paths. In a random graph
// hardly any are, and no order helps it.
inline constexpr double kMinShareOfCycles = 0.25;

}  // namespace sparsed::cuda::spmv
