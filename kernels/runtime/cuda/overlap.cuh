// Lets a kernel start while the one before it on its stream still runs (programmatic dependent
// launch, from Hopper on). That hides about a microsecond, which is half of a small product.
#pragma once

#include "kernels/runtime/cuda/launch.cuh"

namespace sparsed::cuda {

// Until its block has called this, a kernel may read only what was complete before its launch, and
// may write nothing. Every block calls it, so that the kernel's end implies that of all before it.
__device__ inline void WaitForEarlierKernels() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

// The next kernel may start once every thread has called this, or ended.
__device__ inline void LetNextKernelStart() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.launch_dependents;");
#endif
}

struct LaunchShape {
  dim3 blocks;
  int threads = 0;
  int shared_bytes = 0;
  // Only for a kernel that calls WaitForEarlierKernels, on a card that has it.
  bool overlap = false;
};

template <typename... Parameters, typename... Arguments>
absl::Status LaunchKernel(void (*kernel)(Parameters...), const LaunchShape& shape, Stream& stream,
                          const Arguments&... arguments) {
  cudaLaunchAttribute overlap{cudaLaunchAttributeProgrammaticStreamSerialization};
  overlap.val.programmaticStreamSerializationAllowed = 1;
  const unsigned attributes = shape.overlap ? 1 : 0;
  const cudaLaunchConfig_t config{
      shape.blocks, dim3(shape.threads), static_cast<size_t>(shape.shared_bytes), Native(stream),
      &overlap,     attributes};
  return Check(cudaLaunchKernelEx(&config, kernel, arguments...), "cudaLaunchKernelEx");
}

}  // namespace sparsed::cuda
