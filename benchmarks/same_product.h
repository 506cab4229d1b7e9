// Compares the results of sparse products on the GPU, which spares the suites gigabytes of
// downloads.
#pragma once

#include "kernels/runtime/device.h"
#include "kernels/sparse/csr.h"

namespace sparsed::bench {

// Whether two f64 matrices with 32-bit offsets have one pattern, and positive values that differ by
// at most the fraction `tolerance`.
absl::StatusOr<bool> AreSameProduct(const Csr& ours, const Csr& theirs, double tolerance,
                                    Stream& stream);

// Fails unless two products of `a`, which has 32-bit offsets, differ only by the rounding of sums
// of terms that are not negative.
absl::Status CheckSameSums(const CsrPattern& a, const DeviceArray& ours, const DeviceArray& theirs,
                           Stream& stream);

}  // namespace sparsed::bench
