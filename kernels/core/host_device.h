// Index arithmetic that both backends use.
#pragma once

#include <cstdint>

// Marks a function that both backends call.
#ifdef __CUDACC__
#define SPARSED_HOST_DEVICE __host__ __device__
#else
#define SPARSED_HOST_DEVICE
#endif

namespace sparsed {

SPARSED_HOST_DEVICE constexpr int64_t CeilDiv(int64_t a, int64_t b) { return (a + b - 1) / b; }

// The first i in [0, count) for which below(i) is false, or `count`. Once false, it stays false.
template <typename Predicate>
SPARSED_HOST_DEVICE int64_t PartitionPoint(int64_t count, Predicate below) {
  int64_t low = 0;
  while (low < count) {
    const int64_t middle = low + (count - low) / 2;
    if (below(middle)) {
      low = middle + 1;
    } else {
      count = middle;
    }
  }
  return low;
}

// The row that holds `entry`, given the rows + 1 offsets of a CSR pattern.
template <typename Offset>
SPARSED_HOST_DEVICE int64_t RowOf(const Offset* offsets, int64_t rows, int64_t entry) {
  return PartitionPoint(rows, [=](int64_t row) { return offsets[row + 1] <= entry; });
}

}  // namespace sparsed
