// Prefix sums on the GPU.
#pragma once

#include "kernels/runtime/device.h"

namespace sparsed::cuda {

// Replaces each element with the sum of those before it.
absl::Status ExclusiveSum(int64_t* data, int64_t count, Stream& stream);

}  // namespace sparsed::cuda
