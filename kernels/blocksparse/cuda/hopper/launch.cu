#include "kernels/blocksparse/cuda/hopper/bsmm.cuh"
#include "kernels/blocksparse/cuda/hopper/products.h"
#include "kernels/blocksparse/cuda/hopper/sddmm.cuh"

namespace sparsed::cuda::hopper {

namespace {

template <template <int> typename Product>
absl::Status ReserveForEachWidth() {
  SPARSED_RETURN_IF_ERROR(ReserveSharedMemory<Product<64>>());
  SPARSED_RETURN_IF_ERROR(ReserveSharedMemory<Product<128>>());
  return ReserveSharedMemory<Product<256>>();
}

template <template <int> typename Product, typename Job>
absl::Status LaunchAtWidth(const Job& job, int multiprocessors, Stream& stream) {
  if (job.work.tiling.width == 64) return LaunchTiles<Product<64>>(job, multiprocessors, stream);
  if (job.work.tiling.width == 128) return LaunchTiles<Product<128>>(job, multiprocessors, stream);
  return LaunchTiles<Product<256>>(job, multiprocessors, stream);
}

}  // namespace

absl::StatusOr<bool> Prepare(Stream& stream) {
  Native(stream);  // Makes its card the current one.
  cudaFuncAttributes attributes;
  SPARSED_CUDA_TRY(cudaFuncGetAttributes(&attributes, TileKernel<BsmmProduct<256>>));
  // No attribute tells sm_90a from sm_90, but the empty kernel takes next to no registers.
  if (attributes.numRegs <= kLoadingRegisters) return false;
  SPARSED_RETURN_IF_ERROR(ReserveForEachWidth<BsmmProduct>());
  SPARSED_RETURN_IF_ERROR(ReserveForEachWidth<SddmmProduct>());
  return true;
}

absl::Status Launch(const BsmmJob& job, int multiprocessors, Stream& stream) {
  return LaunchAtWidth<BsmmProduct>(job, multiprocessors, stream);
}

absl::Status Launch(const SddmmJob& job, int multiprocessors, Stream& stream) {
  return LaunchAtWidth<SddmmProduct>(job, multiprocessors, stream);
}

}  // namespace sparsed::cuda::hopper
