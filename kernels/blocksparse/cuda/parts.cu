#include "kernels/blocksparse/cuda/parts.h"

#include <bit>

#include "kernels/blocksparse/cuda/epilogue.cuh"
#include "kernels/blocksparse/cuda/multiprocessors.h"
#include "kernels/runtime/cuda/overlap.cuh"

namespace sparsed::cuda {
namespace {

// A kernel that overlaps the one before it starts on the few multiprocessors that this left free.
// Small thread blocks would all crowd onto those, so each takes a whole one.
constexpr int kPartThreads = 1024;
constexpr int64_t kMinBytesPerBlock = 16 << 10;

struct Parts {
  Parts(const DeviceArray& parts, int64_t size)
      : data(parts.data<float>()), size(size), count(static_cast<int>(parts.size() / size)) {}

  __device__ float Sum(int64_t at) const {
    float sum = __ldcg(data + at);
#pragma unroll 1
    for (int part = 1; part < count; ++part) sum += __ldcg(data + part * size + at);
    return sum;
  }

  // `at` and `size` are multiples of kRunValues.
  __device__ void SumRun(int64_t at, float (&run)[kRunValues]) const {
    for (float& sum : run) sum = -0.0f;
#pragma unroll 4
    for (int part = 0; part < count; ++part) {
      const auto* from = reinterpret_cast<const float4*>(data + part * size + at);
      const float4 low = __ldcg(from);
      const float4 high = __ldcg(from + 1);
      const float terms[] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
      for (int i = 0; i < kRunValues; ++i) run[i] += terms[i];
    }
  }

  const float* data;
  int64_t size;  // Of one.
  int count;
};

// Calls body(i) for each i in [0, count), of which each thread block takes an equal stretch.
template <typename Body>
__device__ void ForOwnItems(int64_t count, Body body) {
  LetNextKernelStart();
  const int64_t stretch = CeilDiv(count, gridDim.x);
  const int64_t end = min(count, (blockIdx.x + 1) * stretch);
  WaitForEarlierKernels();
#pragma unroll 1
  for (int64_t i = blockIdx.x * stretch + threadIdx.x; i < end; i += kPartThreads) body(i);
}

// An item is a run of the result or, where its rows are no whole runs, one value.
__global__ void __launch_bounds__(kPartThreads)
    FinishPartsKernel(const Parts parts, const Epilogue epilogue) {
  const bool rows = epilogue.features == FeatureAxis::kRows;
  const int64_t columns = rows ? epilogue.samples : epilogue.outputs;
  const bool whole_runs = columns % kRunValues == 0;
  bool spoiled = false;
  ForOwnItems(whole_runs ? parts.size / kRunValues : parts.size, [&](int64_t item) {
    const int64_t at = whole_runs ? item * kRunValues : item;
    const int64_t row = at / columns;
    const int64_t column = at % columns;
    if (whole_runs) {
      float run[kRunValues];
      parts.SumRun(at, run);
      for (const float sum : run) spoiled |= isnan(sum);
      FinishWholeRun(epilogue, row, column, run);
    } else {
      const float sum = parts.Sum(at);
      spoiled |= isnan(sum);
      FinishSum(epilogue, rows ? row : column, rows ? column : row, sum);
    }
  });
  if (spoiled && epilogue.needs_repair != nullptr) *epilogue.needs_repair = 1;
}

__global__ void __launch_bounds__(kPartThreads)
    AddPartsKernel(const Parts parts, void* result, DType dtype) {
  ForOwnItems(parts.size / kRunValues, [&](int64_t item) {
    float run[kRunValues];
    parts.SumRun(item * kRunValues, run);
    StoreRun(result, item * kRunValues, dtype, run);
  });
}

absl::StatusOr<LaunchShape> ShapeFor(const DeviceArray& parts, bool overlap, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const int64_t multiprocessors, CountMultiprocessors(stream));
  const int64_t blocks = std::min(CeilDiv(parts.bytes(), kMinBytesPerBlock), multiprocessors);
  return LaunchShape{static_cast<unsigned>(blocks), kPartThreads, 0, overlap};
}

}  // namespace

absl::Status FinishParts(const DeviceArray& parts, const Epilogue& epilogue, bool overlap,
                         Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const LaunchShape shape, ShapeFor(parts, overlap, stream));
  return LaunchKernel(FinishPartsKernel, shape, stream,
                      Parts(parts, epilogue.outputs * epilogue.samples), epilogue);
}

absl::Status AddParts(const DeviceArray& parts, const DeviceArray& result, bool overlap,
                      Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const LaunchShape shape, ShapeFor(parts, overlap, stream));
  return LaunchKernel(AddPartsKernel, shape, stream, Parts(parts, result.size()),
                      result.data<void>(), result.dtype());
}

absl::Status KeepBlocks(const DeviceArray& sums, const Bsr& to, Stream& stream) {
  const float* from = sums.data<float>();
  void* values = to.values.data();
  const DType dtype = to.values.dtype();
  const int32_t* offsets = to.pattern.blocks.offsets.data<int32_t>();
  const int32_t* indices = to.pattern.blocks.indices.data<int32_t>();
  const int64_t block_rows = to.pattern.blocks.rows;
  const int64_t rows = to.pattern.rows;
  const int64_t columns = to.pattern.columns;
  const int shift = std::countr_zero(static_cast<unsigned>(to.pattern.block_size));
  return ForEach(to.values.size() / kRunValues, stream, [=] __device__(int64_t item) {
    const int64_t at = item * kRunValues;
    const int64_t block = at >> 2 * shift;
    const int mask = (1 << shift) - 1;
    const int64_t row = (RowOf(offsets, block_rows, block) << shift) + (at >> shift & mask);
    const int64_t column = (int64_t{indices[block]} << shift) + (at & mask);
    float run[kRunValues];
    for (int i = 0; i < kRunValues; ++i) {
      run[i] = row < rows && column + i < columns ? from[row * columns + column + i] : 0;
    }
    StoreRun(values, at, dtype, run);
  });
}

}  // namespace sparsed::cuda
