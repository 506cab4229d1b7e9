// Reductions over each row of a sparse matrix. None waits for the stream.
#pragma once

#include "kernels/core/status.h"
#include "kernels/runtime/portable_kernel.h"
#include "kernels/sparse/csr.h"

namespace sparsed {

// Elements that a search has picked, and their places along its axis as i64.
struct Picked {
  static absl::StatusOr<Picked> Allocate(DType dtype, int64_t size, Stream& stream) {
    Picked picked;
    SPARSED_ASSIGN_OR_RETURN(picked.values, stream.Allocate(dtype, size));
    SPARSED_ASSIGN_OR_RETURN(picked.indices, stream.Allocate(DType::kI64, size));
    return picked;
  }

  DeviceArray values;
  DeviceArray indices;
};

// Adds each row in f64, divides by `divisor` and rounds once.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<DeviceArray>, SumRows,
                        (const Csr& a, double divisor, Stream& stream), (a, divisor, stream));

// The first largest or smallest element of each row, with the zeros that are not stored. NaN beats
// any number. The matrix has columns.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<Picked>, ExtremesOfRows,
                        (const Csr& a, bool smallest, Stream& stream), (a, smallest, stream));

}  // namespace sparsed
