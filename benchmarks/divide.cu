#include "benchmarks/divide.h"
#include "kernels/runtime/cuda/stream.h"

namespace sparsed::bench {
namespace {

__global__ void DivideKernel(const double* a, const double* b, double* result) {
  const double ratio = *a / *b;
  result[0] = ratio;
  result[1] = -ratio;
}

}  // namespace

absl::Status Divide(const double* a, const double* b, double* result, Stream& stream) {
  DivideKernel<<<1, 1, 0, cuda::Native(stream)>>>(a, b, result);
  return cuda::Check(cudaGetLastError(), "DivideKernel");
}

}  // namespace sparsed::bench
