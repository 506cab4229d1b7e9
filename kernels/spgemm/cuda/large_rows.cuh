// The large rows that a kernel is given, in device memory.
#pragma once

#include "kernels/spgemm/cuda/numeric.h"
#include "kernels/spgemm/cuda/warp.cuh"

namespace sparsed::cuda::spgemm {

// Sets each row's `first` to the total of size_of(row) over those before it, and returns that of
// all.
template <typename SizeOf>
int64_t LayOut(std::span<LargeRow> rows, int64_t LargeRow::* first, SizeOf size_of) {
  int64_t total = 0;
  for (LargeRow& row : rows) row.*first = std::exchange(total, total + size_of(row));
  return total;
}

struct LargeRows {
  // Copies `rows` into `memory`, which it allocates.
  static absl::StatusOr<LargeRows> Upload(std::span<const LargeRow> rows, DeviceArray& memory,
                                          Stream& stream) {
    SPARSED_ASSIGN_OR_RETURN(memory, stream.AllocateScratch(rows.size_bytes()));
    SPARSED_RETURN_IF_ERROR(stream.CopyToDevice(memory.data(), rows.data(), rows.size_bytes()));
    return LargeRows{memory.data<LargeRow>(), std::ssize(rows)};
  }

  // The row that has `item`, among those that were laid out in kFirst.
  template <int64_t LargeRow::* kFirst>
  __device__ LargeRow& With(int64_t item) const {
    return rows[PartitionPoint(count - 1, [&](int64_t i) { return rows[i + 1].*kFirst <= item; })];
  }

  LargeRow* rows;
  int64_t count;
};

}  // namespace sparsed::cuda::spgemm
