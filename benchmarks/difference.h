// Compares dense results on the GPU, which spares the suites gigabytes of downloads.
#pragma once

#include "kernels/runtime/device.h"

namespace sparsed::bench {

// Fills an array with NaN, so that an element which a kernel skips shows.
absl::Status Poison(const DeviceArray& array, Stream& stream);

// Fails if any two elements differ by more than `tolerance`, or either is NaN. Overwrites `theirs`.
// The arrays hold fewer than 2^31 elements.
absl::Status CheckDifference(const DeviceArray& ours, const DeviceArray& theirs, double tolerance,
                             Stream& stream);

}  // namespace sparsed::bench
