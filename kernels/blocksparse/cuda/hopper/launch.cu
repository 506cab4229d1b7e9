#include "kernels/blocksparse/cuda/hopper/bsmm.cuh"
#include "kernels/blocksparse/cuda/hopper/products.h"
#include "kernels/blocksparse/cuda/hopper/sddmm.cuh"

namespace sparsed::cuda::hopper {

absl::StatusOr<bool> CanRun(Stream& stream) {
  Native(stream);  // Makes its card the current one.
  cudaFuncAttributes attributes;
  SPARSED_CUDA_TRY(cudaFuncGetAttributes(&attributes, TileKernel<BsmmProduct, BsmmJob>));
  // No attribute tells sm_90a from sm_90, but the empty kernel takes next to no registers.
  return attributes.numRegs > kLoadingRegisters;
}

absl::Status Launch(const BsmmJob& job, int multiprocessors, Stream& stream) {
  return LaunchTiles<BsmmProduct>(job, multiprocessors, stream);
}

absl::Status Launch(const SddmmJob& job, int multiprocessors, Stream& stream) {
  return LaunchTiles<SddmmProduct>(job, multiprocessors, stream);
}

}  // namespace sparsed::cuda::hopper
