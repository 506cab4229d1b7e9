#pragma once

#include <cstdint>
#include <memory>

#include "kernels/runtime/device.h"

namespace sparsed::cuda {

// See kernels/ops/open_device.h.
absl::StatusOr<std::shared_ptr<Device>> OpenDevice(int ordinal, int64_t memory_limit);
int CountGpus();

}  // namespace sparsed::cuda
