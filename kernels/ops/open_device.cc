#include "kernels/ops/open_device.h"

#include "kernels/runtime/cpu/device.h"
#include "kernels/runtime/cuda/open.h"

namespace sparsed {

absl::StatusOr<std::shared_ptr<Device>> OpenDevice(const DeviceOptions& options) {
  if (options.backend == Backend::kCpu) return cpu::OpenDevice(options.memory_limit);
#ifdef SPARSED_WITH_CUDA
  return cuda::OpenDevice(options.ordinal, options.memory_limit);
#else
  return absl::NotFoundError("this build has no CUDA backend");
#endif
}

int CountGpus() {
#ifdef SPARSED_WITH_CUDA
  return cuda::CountGpus();
#else
  return 0;
#endif
}

}  // namespace sparsed
