// The shapes of the solvers' work. Tuned on an H100.
#pragma once

#include <algorithm>
#include <cstdint>

namespace sparsed::cuda {

struct SweepShape {
  int threads;
  int rows_per_thread;

  // One block adds up the sums of all, which must not take long.
  constexpr int MaxSummingBlocks(int width) const { return std::min(1024, 8192 / width); }
};
inline constexpr SweepShape kSweep{256, 4};

struct OnChipShape {
  // A row costs as much as this many entries, for its share of the vectors' updates.
  int row_work;
  // Up to here one thread block is faster than several, which must talk through L2.
  int64_t most_work_alone;
  int64_t work_per_subdomain;
  int threads;
  // The entries that a thread has in flight.
  int unroll;
};
inline constexpr OnChipShape kOnChip{3, 16'000, 4'096, 512, 4};

// What the kernel declares beside the shared memory that a subdomain asks for.
inline constexpr int kOnChipStaticBytes = 2048;

}  // namespace sparsed::cuda
