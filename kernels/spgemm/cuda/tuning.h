// The sizes at which the product's kernels hand rows to one another. None of them changes a bit of
// the result.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

#include "kernels/core/host_device.h"

namespace sparsed::cuda::spgemm {

// Warps never work together, and a block holds its memory until its slowest warp ends.
inline constexpr int kWarpsPerBlock = 2;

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
  // Neighbouring rows mostly meet the same rows of B, so large blocks make good use of L1.
  static constexpr int kWarpsPerBlock = 8;

  // Lanes wait for the longest row and step through every way, so rows must be alike. A merge wins
  // over a sort while it takes up to this many such steps for a product.
  static constexpr int kStepsPerProduct = 16;

  // Merging sums faster than a tile only if neighbouring lanes read neighbouring values, as they do
  // in a stencil. This many groups are sampled evenly, and nine in ten of them must be a stencil's.
  static constexpr int kSamples = 128;
};

struct PatternTuning {
  // The keys that a warp sorts at once: a tile's products, or the distinct columns of a window.
  static constexpr int kKeys = 512;
  // Words of a hash set, or of a bitmap in the same memory.
  static constexpr int kWords = 2 * kKeys;
  static constexpr int kBitmapColumns = 32 * kWords;
  static constexpr int kProductsPerWarp = 8192;

  // The most columns that the pool holds, where C has at least `least` entries. The pool is freed
  // before C's values are allocated, so it raises the peak memory by at most C's own size plus 192
  // MiB.
  static constexpr int64_t PoolEntries(int64_t least) { return 3 * least + (48 << 20); }

  // Into how many ranges of columns a heavy row is cut. It has `a_length` entries in A, which meet
  // rows of B of up to `longest` entries across `span` columns.
  SPARSED_HOST_DEVICE static constexpr int Tasks(int a_length, int64_t products, int longest,
                                                 int span) {
    const int64_t for_products = std::min<int64_t>(products / kProductsPerWarp, longest / 16);
    // Each window walks the whole row of A, so the windows of a long one get warps of their own.
    const int64_t windows = std::min<int64_t>(products / kKeys, span / kBitmapColumns);
    const int64_t for_windows = a_length > kKeys ? std::min<int64_t>(windows, a_length / 8) : 0;
    return static_cast<int>(std::max<int64_t>(1, std::max(for_products, for_windows)));
  }
};

struct ValuesTuning {
  // The sums that a warp holds at once.
  static constexpr int kTileEntries = 256;
  static constexpr int kWindowEntries = 384;
  static constexpr int kWarpsPerMultiprocessor = 36;
  // Shared memory and L1 are one store, and windows bisect rows of B that should stay in L1.
  static constexpr int kWindowSharedPercent = 72;
  static constexpr int kTileEntriesPerWarp = 512;
  static constexpr int kMaxTileRowProducts = 8192;
  static constexpr int kProductsPerWindow = 32768;

  // Into how many windows a row of C is cut, or zero if it belongs in a tile. The products are
  // not counted. Their number is guessed from B's mean row, but a long row of A may meet far longer
  // ones, so each of its entries is taken to fill at least half a window.
  SPARSED_HOST_DEVICE static constexpr int Windows(int64_t a_length, int64_t c_length,
                                                   int64_t mean_b_length) {
    if (c_length <= kTileEntries && a_length * c_length <= kMaxTileRowProducts) return 0;
    const int64_t products =
        a_length * std::min(std::max<int64_t>(mean_b_length, kWindowEntries / 2), c_length);
    return static_cast<int>(std::max(CeilDiv(c_length, kWindowEntries),
                                     std::min(products / kProductsPerWindow, c_length / 32)));
  }
};

// The partial sums of long rows that are held at once, and the segments that they come from.
inline constexpr int64_t kPieceEntries = 16 << 20;
inline constexpr int64_t kPieceSegments = 4096;

}  // namespace sparsed::cuda::spgemm
