#pragma once

#include "kernels/runtime/device.h"

namespace sparsed::cuda {

// f64 numbers that add up to the dot product of x and y, which are both f32 or both f64.
absl::StatusOr<DeviceArray> PartialDots(const DeviceArray& x, const DeviceArray& y, Stream& stream);

}  // namespace sparsed::cuda
