// The shape of the on-chip solver's work. Tuned on an H100.
#pragma once

#include <cstdint>

namespace sparsed::cuda {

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
