// The kernels of the numeric phase, which sums products onto a pattern. numeric.cc runs them.
#pragma once

#include <span>

#include "kernels/runtime/device.h"
#include "kernels/spgemm/summation_order.h"

namespace sparsed::cuda::spgemm {

// Computes the values of `c`.
struct NumericJob {
  int mean_b_length() const { return static_cast<int>(b.pattern.entries() / b.pattern.rows); }

  const Csr& a;
  const Csr& b;
  const Csr& c;
  Target target;
};

// A row with more than ValuesTuning::kLargeRow entries in A, and some in C.
struct LargeRow {
  int64_t a_begin;
  int64_t c_begin;
  int32_t a_length;
  int32_t c_length;
  int64_t products = 0;  // Once they are counted.

  // Where it starts among the rows that a kernel is given, which the kernel's launch sets.
  int64_t first_task = 0;
  int64_t first_sum = 0;
  int64_t first_scratch = 0;
};

// What Classify finds, counted from zero. In device memory, the large rows follow it.
struct Classes {
  int64_t tiled_rows;
  int64_t unmergeable_rows;
  int64_t stencil_samples;
  int64_t windows;  // Of the rows that are not large.
  int64_t listed_windows;
  int64_t large_rows;
};

// SumSegments and SumSorted take at most this many rows at once.
inline constexpr int kMaxBatchRows = 1 << 10;

absl::Status Classify(const NumericJob& job, Classes* classes, Stream& stream);

// Sums each group of 32 rows that are all very short. The target is the product's own pattern, and
// B has 32-bit offsets.
absl::Status SumMerged(const NumericJob& job, Stream& stream);

// Sums the rows that fit tiles, except those that SumMerged has done if `merged`.
absl::Status SumTiles(const NumericJob& job, bool merged, Stream& stream);

// Sums the `large` rows by windows, and the `windows` that Classify counted in `classes`, if any.
absl::Status SumWindows(const NumericJob& job, std::span<LargeRow> large, int64_t windows,
                        Classes* classes, Stream& stream);

// Sums long rows by windows, with warps of its own for each segment, and then adds the segments up.
absl::Status SumSegments(const NumericJob& job, std::span<LargeRow> rows, Stream& stream);
int64_t BytesToSumSegments(const NumericJob& job, const LargeRow& row);

// Sets `products`. Waits for the stream.
absl::Status CountProducts(const NumericJob& job, std::span<LargeRow> rows, Stream& stream);

// Sums counted rows by sorting their products in global memory.
absl::Status SumSorted(const NumericJob& job, std::span<LargeRow> rows, Stream& stream);
int64_t BytesToSumSorted(const NumericJob& job, const LargeRow& row);

}  // namespace sparsed::cuda::spgemm
