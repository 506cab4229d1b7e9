// The rows that the product's kernels read, and what they tell one another about them.
#pragma once

#include "kernels/runtime/device.h"
#include "kernels/sparse/csr.h"
#include "kernels/spgemm/summation_order.h"

namespace sparsed::cuda::spgemm {

// Rows that need not follow one another in memory: those of a pattern, or some stretches of them.
struct Rows {
  static Rows Of(const CsrPattern& pattern) {
    return {pattern.rows, pattern.entries(), OffsetsView(pattern.offsets),
            OffsetsView(pattern.offsets, 1), pattern.indices.data<int32_t>()};
  }

  int64_t count;
  int64_t entries;
  OffsetsView begins;
  OffsetsView ends;
  const int32_t* indices;
};

// One warp's work: share `number` of an item, such as a row.
struct Task {
  int32_t item;
  int32_t number;
};

// The products of one row of A, and the range of columns that they fall in.
struct RowExtent {
  int64_t products;
  int32_t row;
  int32_t first_column;
  int32_t end_column;
  int32_t longest;  // The longest row of B that it meets. The row of C is no shorter.
  int32_t tasks;
};

// A row with more than kLongRow entries in A. Its place in C is set once that is known.
struct LongRow {
  int64_t row;
  int64_t a_begin;
  int64_t a_end;
  int64_t c_begin;
  int64_t c_end;
};

// What a kernel leaves for later ones, counted from zero.
struct Counters {
  int64_t tasks;
  int64_t long_rows;
  int64_t products;
  int64_t least_entries;
  int64_t least_heavy_entries;  // A first, rough bound, which needs no memory for each row.
  int64_t pool_entries;
  bool any_unmerged;
};

// Counters in device memory, followed by room for the list of long rows.
class DeviceCounters {
 public:
  static absl::StatusOr<DeviceCounters> Create(int64_t most_long_rows, Stream& stream);

  Counters* counters() const { return memory_.data<Counters>(); }
  LongRow* long_rows() const { return reinterpret_cast<LongRow*>(counters() + 1); }

  // Waits for the stream.
  absl::StatusOr<Counters> Read(Stream& stream) const;

 private:
  explicit DeviceCounters(DeviceArray memory) : memory_(std::move(memory)) {}

  DeviceArray memory_;
};

}  // namespace sparsed::cuda::spgemm
