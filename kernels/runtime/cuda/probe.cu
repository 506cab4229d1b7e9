#include "kernels/runtime/cuda/probe.h"

namespace sparsed::cuda {
namespace {

__global__ void ProbeKernel() {}

}  // namespace

cudaError_t RunProbeKernel() {
  ProbeKernel<<<1, 1, 0, cudaStreamPerThread>>>();
  const cudaError_t launched = cudaGetLastError();
  return launched == cudaSuccess ? cudaStreamSynchronize(cudaStreamPerThread) : launched;
}

}  // namespace sparsed::cuda
