// The sizes at which the product's kernels hand rows to one another. None of them changes a bit of
// the result.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/core/host_device.h"
#include "kernels/spgemm/summation_order.h"

namespace sparsed::cuda::spgemm {

// For warps that take unequal times: a block holds its memory until its slowest warp ends.
inline constexpr int kWarpsPerBlock = 2;
// For warps whose work is even, and so short that starting small blocks would take longer.
inline constexpr int kWarpsPerLargeBlock = 8;

// A warp takes fewer rows than it has lanes if that is needed to make this many warps.
inline constexpr int kEnoughWarps = 8192;

constexpr int RowsPerWarp(int64_t rows, int64_t most = 32) {
  const int64_t wanted = std::clamp<int64_t>(std::min(rows / kEnoughWarps, most), 1, 32);
  return static_cast<int>(std::bit_floor(static_cast<uint64_t>(wanted)));
}

// A group of rows is merged if all of them are this short.
struct MergeTuning {
  static constexpr int kWays = 8;       // Entries in A.
  static constexpr int kProducts = 56;  // While the pattern is unknown.
  static constexpr int kEntries = 28;   // In C, once it is known.

  // Lanes wait for the longest row and step through every way, so rows must be alike. A merge wins
  // over a sort while it takes up to this many such steps for a product.
  static constexpr int kStepsPerProduct = 16;
  // A few merges would hold up a block whose other warps only weigh. This many must have short
  // rows.
  static constexpr int kLeastShortWarps = kWarpsPerLargeBlock - 1;

  // Merging sums faster than a tile only if neighbouring lanes read neighbouring values, as they do
  // in a stencil. This many groups are sampled evenly, and nine in ten of them must be a stencil's.
  static constexpr int kSamples = 128;
};

struct PatternTuning {
  // The keys that a warp sorts at once.
  static constexpr int kKeys = 512;
  // The products of a light row, and its entries in A.
  static constexpr int kLightProducts = 512;
  // A warp sorts the keys that it has once it has room for fewer than this many more.
  static constexpr int kLeastTileProducts = 96;
  // The slots of the table that drops repeats before the sort.
  static constexpr int kRecentKeys = 256;

  // Words of a hash set, or of a bitmap in the same memory.
  static constexpr int kWords = 2 * kKeys;
  static constexpr int kBitmapColumns = 32 * kWords;
  static constexpr int kProductsPerWarp = 8192;

  // A heavy row is measured, and a spread one marked, in chunks of this many entries of A.
  static constexpr int kChunkEntries = 512;
  static constexpr int kProductsPerShare = 2048;
  static constexpr int kMaxShares = 1024;
  // The words of bitmaps that are cleared and read in the time that a few kernels take to start.
  static constexpr int64_t kCheapWords = 8 << 20;

  // With this many entries in A's mean row, a record for each row costs little memory.
  static constexpr int kEntriesPerRecord = 32;

  // The most words that the pool holds, where C has at least `least` entries. The pool is freed
  // before C's values are allocated, so it raises the peak memory by at most C's own size plus 192
  // MiB.
  static constexpr int64_t PoolWords(int64_t least) { return 3 * least + (48 << 20); }

  // About how many windows a row of C takes. Each of them walks the whole row of A.
  SPARSED_HOST_DEVICE static constexpr int64_t Windows(int64_t products, int span) {
    return std::min<int64_t>(products / kKeys, span / kBitmapColumns);
  }

  // Whether a heavy row is spread over many warps, which mark one bitmap in global memory. It has
  // `a_length` of A's `a_entries`, and its products fall across `span` columns.
  SPARSED_HOST_DEVICE static constexpr bool Spreads(int64_t a_length, int64_t a_entries,
                                                    int64_t products, int span) {
    const bool outlasts_others = a_length * (kEnoughWarps / 4) > a_entries;
    const bool scattered = a_length * Windows(products, span) > 4 * products;
    return a_length > kChunkEntries && (outlasts_others || scattered) &&
           span / 32 <= 2 * products + kCheapWords * a_length / a_entries;
  }

  // Into how many ranges of columns a heavy row is cut. It meets rows of B of up to `longest`.
  SPARSED_HOST_DEVICE static constexpr int Ranges(int a_length, int64_t products, int longest,
                                                  int span) {
    const int64_t for_products = std::min<int64_t>(products / kProductsPerWarp, longest / 16);
    const int64_t for_windows =
        a_length > kChunkEntries ? std::min<int64_t>(Windows(products, span), a_length / 8) : 0;
    return static_cast<int>(std::max<int64_t>(1, std::max(for_products, for_windows)));
  }

  // Each range of a spread row is one window.
  SPARSED_HOST_DEVICE static constexpr int RangesIfSpread(int64_t products, int span) {
    const int64_t for_products = std::min<int64_t>(products / kProductsPerShare, span / 1024);
    return static_cast<int>(std::max(for_products, CeilDiv(span, kBitmapColumns)));
  }
};

struct ValuesTuning {
  // The sums that a warp holds at once.
  static constexpr int kTileEntries = 256;
  static constexpr int kWindowEntries = 384;
  // Of a full window's directory. A shorter window has the room for more.
  static constexpr int kLeastBuckets = 256;
  // Shared memory and L1 are one store, and windows bisect rows of B that should stay in L1.
  static constexpr int kWindowSharedPercent = 72;
  static constexpr int kTileEntriesPerWarp = 512;
  // From about this many products on, a row repays the directory of a window.
  static constexpr int kMaxTileRowProducts = 576;
  static constexpr int kProductsPerWindow = 32768;

  // From this many rounds for 32 products on, a few sums are faster in registers.
  static constexpr int kManyRounds = 24;

  // A row with more entries in A is large: the host plans it.
  static constexpr int kLargeRow = 1024;
  // A long row with up to this many entries in C is not worth measuring: it goes to windows.
  static constexpr int kNarrowRow = 2048;
  // Sorting a product takes as long as this many windows take to pass over an entry of A.
  static constexpr int kWalksPerSortedProduct = 8;
  // Large rows go in batches of this much scratch. A row that needs more goes alone.
  static constexpr int64_t kBatchBytes = 256 << 20;

  // The products are not counted. The rows of B that a row meets are taken to be as long as B's
  // mean row, or as the row itself.
  SPARSED_HOST_DEVICE static constexpr bool FitsTile(int a_length, int c_length,
                                                     int mean_b_length) {
    const int64_t run = std::max(std::min(std::max(a_length, mean_b_length), c_length), 1);
    return c_length <= kTileEntries && a_length * run <= kMaxTileRowProducts;
  }

  // Into how many windows a row of C is cut. A long row of A may meet rows of B far longer than the
  // mean, so each of its entries is taken to fill at least half a window.
  SPARSED_HOST_DEVICE static constexpr int Windows(int64_t a_length, int64_t c_length,
                                                   int64_t mean_b_length) {
    const int64_t products =
        a_length * std::min(std::max<int64_t>(mean_b_length, kWindowEntries / 2), c_length);
    return static_cast<int>(std::max(CeilDiv(c_length, kWindowEntries),
                                     std::min(products / kProductsPerWindow, c_length / 32)));
  }

  // Up to how many products sorting a large row beats its windows. If it is one of few
  // `large_rows`, and C has too few entries to hide them, its windows take as long as if they
  // filled the card.
  static constexpr int64_t MostSortedProducts(int64_t a_length, int64_t c_length,
                                              int64_t large_rows, int64_t c_entries) {
    const int64_t walked_by_a_warp = a_length > kLongRow ? kSegment : a_length;
    const int64_t idle = walked_by_a_warp * (kEnoughWarps / 2) - c_entries;
    return std::max(a_length * CeilDiv(c_length, kWindowEntries), idle / large_rows) /
           kWalksPerSortedProduct;
  }
};

static_assert(PatternTuning::kLightProducts <= PatternTuning::kKeys);
static_assert(ValuesTuning::FitsTile(MergeTuning::kWays, MergeTuning::kEntries, INT32_MAX));
static_assert(ValuesTuning::kMaxTileRowProducts <= ValuesTuning::kLargeRow);
static_assert(ValuesTuning::kLargeRow <= kLongRow);

}  // namespace sparsed::cuda::spgemm
