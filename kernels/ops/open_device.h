#pragma once

#include <cstdint>
#include <memory>

#include "kernels/runtime/device.h"

namespace sparsed {

struct DeviceOptions {
  Backend backend = Backend::kCpu;
  // Which GPU. A process opens one, any number of times.
  int ordinal = 0;
  // Zero means 90% of the GPU memory that is free now, or half of the host's memory.
  int64_t memory_limit = 0;
};

// Fails with NOT_FOUND, and says why, where there is no GPU, no driver or no CUDA in the build.
absl::StatusOr<std::shared_ptr<Device>> OpenDevice(const DeviceOptions& options);

// Those that this process can see, which may be none.
int CountGpus();

}  // namespace sparsed
