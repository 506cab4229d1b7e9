#include "kernels/runtime/cuda/reduce.cuh"
#include "kernels/solvers/cuda/residual.h"
#include "kernels/spmv/plan.h"

namespace sparsed::cuda {
namespace {

constexpr int kResidualThreads = 256;

// A solve runs this about twice, so it reads plain CSR. A thread sums a short row for one column of
// x, and its warp sums each long one together.
template <typename T, typename Value>
__global__ void __launch_bounds__(kResidualThreads)
    ResidualKernel(int64_t rows, OffsetsView offsets, const int32_t* indices, const Value* values,
                   const T* b, const T* x, ColumnRange columns, double* result) {
  const int64_t row = int64_t{blockIdx.x} * kResidualThreads + threadIdx.x;
  const int64_t column = columns.first + blockIdx.y;
  const int64_t begin = row < rows ? offsets[row] : 0;
  const int64_t end = row < rows ? offsets[row + 1] : 0;
  const auto sum_of = [&](int64_t first, int64_t last, int step) {
    double sum = 0;
#pragma unroll 4
    for (int64_t entry = first; entry < last; entry += step) {
      sum += static_cast<double>(values[entry]) * x[indices[entry] * columns.stride + column];
    }
    return sum;
  };

  const int lane = threadIdx.x % kWarpSize;
  const bool is_long = end - begin > 4 * kWarpSize;
  double sum = is_long ? 0 : sum_of(begin, end, 1);
  for (unsigned waiting = __ballot_sync(kFullWarp, is_long); waiting != 0; waiting &= waiting - 1) {
    const int owner = __ffs(waiting) - 1;
    const double total = SumOverLanes(sum_of(__shfl_sync(kFullWarp, begin, owner) + lane,
                                             __shfl_sync(kFullWarp, end, owner), kWarpSize));
    if (lane == owner) sum = total;
  }
  if (row < rows) result[row * columns.width + blockIdx.y] = b[row * columns.stride + column] - sum;
}

}  // namespace

absl::Status Residual(const Csr& a, const DeviceArray& b, const DeviceArray& x,
                      const ColumnRange& columns, const DeviceArray& result, Stream& stream) {
  const CsrPattern& pattern = a.pattern;
  if (pattern.rows == 0) return absl::OkStatus();
  const dim3 blocks(CeilDiv(pattern.rows, kResidualThreads), columns.width);
  VisitPrecisions(b, a.values, [&]<typename T, typename Value>(T, Value) {
    ResidualKernel<T, Value><<<blocks, kResidualThreads, 0, Native(stream)>>>(
        pattern.rows, OffsetsView(pattern.offsets), pattern.indices.data<int32_t>(),
        a.values.data<Value>(), b.data<T>(), x.data<T>(), columns, result.data<double>());
  });
  return Check(cudaGetLastError(), "ResidualKernel");
}

}  // namespace sparsed::cuda
