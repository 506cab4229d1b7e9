#include "kernels/primitives/cuda/partial_dots.h"
#include "kernels/runtime/cuda/reduce.cuh"

namespace sparsed::cuda {
namespace {

constexpr int kThreads = 256;
constexpr int kPerThread = 8;

template <typename T>
__global__ void DotOfPart(const T* x, const T* y, int64_t size, double* dots) {
  double dot = 0;
#pragma unroll
  for (int i = 0; i < kPerThread; ++i) {
    const int64_t at = (int64_t{blockIdx.x} * kPerThread + i) * kThreads + threadIdx.x;
    if (at < size) dot = fma(static_cast<double>(x[at]), static_cast<double>(y[at]), dot);
  }
  dot = SumOverBlock<kThreads>(dot);
  if (threadIdx.x == 0) dots[blockIdx.x] = dot;
}

}  // namespace

absl::StatusOr<DeviceArray> PartialDots(const DeviceArray& x, const DeviceArray& y,
                                        Stream& stream) {
  const int64_t parts = CeilDiv(x.size(), kThreads * kPerThread);
  SPARSED_ASSIGN_OR_RETURN(DeviceArray dots, stream.Allocate(DType::kF64, parts));
  if (parts == 0) return dots;
  VisitReal(x.dtype(), [&]<typename T>(T) {
    DotOfPart<<<parts, kThreads, 0, Native(stream)>>>(x.data<T>(), y.data<T>(), x.size(),
                                                      dots.data<double>());
  });
  SPARSED_RETURN_IF_ERROR(Check(cudaGetLastError(), "DotOfPart"));
  return dots;
}

}  // namespace sparsed::cuda
