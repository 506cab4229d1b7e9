// The one step of conjugate gradient that cuBLAS has no call for.
#pragma once

#include "kernels/runtime/device.h"

namespace sparsed::bench {

// Queues result[0] = *a / *b and result[1] = -result[0], all on the device.
absl::Status Divide(const double* a, const double* b, double* result, Stream& stream);

}  // namespace sparsed::bench
