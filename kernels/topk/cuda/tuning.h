// The sizes at which the top-k kernels hand over to one another. None changes a bit of a result.
#pragma once

#include <algorithm>
#include <bit>
#include <cstdint>

namespace sparsed::cuda::topk {

struct RankTuning {
  // Up to this k a warp's list fits in shared memory. Past it, the rows are sorted whole.
  static constexpr int kMaxListed = 1024;
  // The loads that a lane has under way.
  static constexpr int kLoads = 8;
  static constexpr int kMaxWarpsPerBlock = 4;

  // A list has room for a warp's worth beyond k, and for enough that it is seldom sorted.
  static constexpr int Capacity(int64_t k) {
    return static_cast<int>(std::bit_ceil(static_cast<uint64_t>(k + std::max<int64_t>(k, 32))));
  }
  // The entries of a long row that one warp takes. Most of them must miss its list.
  static constexpr int64_t Piece(int64_t k) { return std::max<int64_t>(8192, 32 * k); }

  // The elements of a dense row that share a maximum, or zero if maxima would not pay. Both the
  // maxima and the k best chunks are ranked, and this makes them about as many.
  static constexpr int Chunk(int64_t length, int64_t k) {
    int chunk = 32;
    while (chunk < 512 && 2 * k * chunk * chunk < length) chunk *= 2;
    return length >= std::max<int64_t>(4096, 8 * k * chunk) ? chunk : 0;
  }
};

struct WindowTuning {
  static constexpr int kWindowBytes = 8192;
  static constexpr int kMaxK = 256;
  // Each entry of a row of A has a cursor in shared memory.
  static constexpr int kMaxRowEntries = 2048;
  // The runs whose first entries are loaded together, and the loads under way in a long run.
  static constexpr int kRuns = 4;
  static constexpr int kLoads = 6;
  // Several for each warp that the card holds, since their work differs.
  static constexpr int64_t kTasks = 16384;
  // The general product spends as long on this many products as a warp on visiting one run, and a
  // warp as long on this many runs as on reading out a window.
  static constexpr int kProductsPerRun = 2;
  static constexpr int kRunsPerWindow = 8;
};

}  // namespace sparsed::cuda::topk
