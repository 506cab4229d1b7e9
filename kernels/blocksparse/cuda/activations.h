// Dense operands with rows that 16-byte copies and the tensor copy engine can take.
#pragma once

#include "kernels/blocksparse/plan.h"

namespace sparsed::cuda {

// A row-major matrix whose rows start on multiples of 16 bytes.
struct AlignedMatrix {
  DeviceArray array;
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t pitch = 0;  // Values from one row to the next.
};

// Both take activations of at least one sample, and return the array itself if it is aligned.

// For an unaligned input, returns a copy whose rows are padded with zeros.
absl::StatusOr<AlignedMatrix> AlignInput(const DeviceArray& array, int64_t samples,
                                         FeatureAxis features, Stream& stream);

// For an unaligned output, returns scratch, which CopyBack then moves to `array`.
absl::StatusOr<AlignedMatrix> AlignOutput(const DeviceArray& array, int64_t samples,
                                          FeatureAxis features, Stream& stream);
absl::Status CopyBack(const AlignedMatrix& matrix, const DeviceArray& array, Stream& stream);

}  // namespace sparsed::cuda
