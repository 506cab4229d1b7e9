// What the passes over the vectors of an iterative method share with their callers.
#pragma once

#include <array>
#include <cstdint>

namespace sparsed {

// Some neighbouring columns of a row-major matrix that has `stride` of them.
struct ColumnRange {
  static constexpr int kMaxWidth = 128;

  int64_t stride = 1;
  int64_t first = 0;
  int width = 1;
};

// Several sums that are taken in one pass.
template <int kCount>
using Totals = std::array<double, kCount>;

}  // namespace sparsed
