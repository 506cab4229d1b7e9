#include <cub/device/device_scan.cuh>

#include "kernels/primitives/cuda/scan.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace sparsed::cuda {

absl::Status ExclusiveSum(int64_t* data, int64_t count, Stream& stream) {
  return RunCub(stream, [&](void* scratch, size_t& bytes) {
    return cub::DeviceScan::ExclusiveSum(scratch, bytes, data, data, count, Native(stream));
  });
}

}  // namespace sparsed::cuda
