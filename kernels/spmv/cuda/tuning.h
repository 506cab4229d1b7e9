// The SpMV kernels' shapes and thresholds, as measured on an H100. They depend only on the pattern,
// the type and the card, so a product has the same bits on every run.
#pragma once

#include <algorithm>

#include "kernels/spmv/cuda/layout.h"

namespace sparsed::cuda::spmv {

inline constexpr int kMaxThreads = 256;

// In-flight loads of x per thread. The runs kernel guards each load with a predicate register, and
// a thread has seven.
inline constexpr int kEntriesPerThread = 8;
inline constexpr int kRunLoads = 7;
inline constexpr int kWideLoads = 4;  // With several vectors or columns.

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

// Whether most entries lie far from their neighbours, so that x comes from L2 and not from L1.
inline bool IsScattered(const Layout& layout) {
  return GathersWidely(layout) && 4 * layout.stats.in(Form::kCsr) > 3 * layout.pattern.entries();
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
  const bool small = IsMostlyRuns(layout) || (dtype == DType::kF32 && !GathersWidely(layout));
  return small && HasManyTiles(layout) ? kMaxThreads / 2 : kMaxThreads;
}
inline int ColumnThreads(const Layout& layout) {
  return IsMostlyRuns(layout) ? kMaxThreads / 2 : kMaxThreads;
}

// Columns are ranked if the first kHotColumns hold a share of the entries that pays for copying x.
inline constexpr int kHotColumns = 1 << 14;
inline constexpr double kMinHotShare = 0.2;
inline constexpr int64_t kMinRankedEntries = 1 << 23;
// Shared memory for the hot elements of x. More would leave L1 too small for the other gathers.
inline constexpr int kRankedSharedBytes = 130 << 10;
// A block of the ranked kernel has this many teams of kMaxThreads, and ends after this many tiles
// so that other kernels can start.
inline constexpr int kRankedTeams = 4;
inline constexpr int kRankedTilesPerBlock = 256;

// A ranking takes 4 bytes an entry and 4 a column. The bound on the columns keeps it smaller than
// the CSR matrix.
inline bool MayRank(const Layout& layout) {
  const CsrPattern& pattern = layout.pattern;
  return IsScattered(layout) && pattern.entries() >= kMinRankedEntries &&
         4 * pattern.columns <= pattern.entries() && layout.card.shared_bytes >= kRankedSharedBytes;
}

}  // namespace sparsed::cuda::spmv
