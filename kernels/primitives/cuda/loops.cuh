// The loops of kernels/primitives/portable.h on the GPU. kernels/primitives/cpu/loops.h has their
// contracts.
#pragma once

#include "kernels/primitives/cuda/scan.h"
#include "kernels/runtime/cuda/reduce.cuh"

namespace sparsed::cuda {

inline constexpr bool kInterleave = true;

__device__ inline void AddAtomically(int64_t& total, int64_t count) {
  atomicAdd(reinterpret_cast<unsigned long long*>(&total), count);
}

__device__ inline void StoreAtomically(int32_t& place, int32_t value) { place = value; }

// A warp takes kItems rounds of 32 neighbouring items, and all its lanes make each call together.
template <typename Read, typename Write>
absl::Status Transfer(int64_t count, Stream& stream, Read read, Write write) {
  constexpr int kItems = 4;
  return ForEach(CeilDiv(count, kItems * kWarpSize) * kWarpSize, stream, [=] __device__(int64_t i) {
    const int64_t first = (i - i % kWarpSize) * kItems + i % kWarpSize;
    decltype(read(first)) loaded[kItems] = {};
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (first + item * kWarpSize < count) loaded[item] = read(first + item * kWarpSize);
    }
#pragma unroll
    for (int item = 0; item < kItems; ++item) {
      if (first + item * kWarpSize < count) write(first + item * kWarpSize, loaded[item]);
    }
  });
}

template <typename Predicate, typename Store>
absl::Status PackBits(int64_t count, int64_t words, Stream& stream, Predicate holds, Store store) {
  return Transfer(
      kWarpSize * words, stream,
      [=] __device__(int64_t i) -> bool { return i < count && holds(i); },
      [=] __device__(int64_t i, bool bit) {
        const uint32_t bits = __ballot_sync(kFullWarp, bit);
        if (i % kWarpSize == 0) store(i / kWarpSize, bits);
      });
}

__device__ inline int CountBits(uint32_t word) { return __popc(word); }

inline constexpr int kFoldThreads = 512;

// Each block folds its share and leaves the result in the workspace. The last to finish folds
// those.
template <typename Term, typename Combine, typename Finish>
__global__ void __launch_bounds__(kFoldThreads)
    FoldKernel(int64_t count, Workspace* workspace, Term term, Combine combine, Finish finish) {
  double total = 0;
#pragma unroll 8
  for (int64_t i = blockIdx.x * kFoldThreads + threadIdx.x; i < count;
       i += gridDim.x * kFoldThreads) {
    total = combine(total, term(i));
  }
  total = FoldOverBlock<kFoldThreads>(total, combine);
  if (gridDim.x > 1) {
    if (threadIdx.x == 0) workspace->slots[blockIdx.x] = total;
    if (!IsLastBlock(&workspace->ticket)) return;
    total = threadIdx.x < gridDim.x ? __ldcg(&workspace->slots[threadIdx.x]) : 0;
    total = FoldOverBlock<kFoldThreads>(total, combine);
  }
  if (threadIdx.x == 0) finish(total);
}

template <typename Term, typename Combine, typename Finish>
absl::Status FoldAll(int64_t count, Stream& stream, Term term, Combine combine, Finish finish) {
  static_assert(kFoldThreads <= Workspace::kSlots);
  const int64_t blocks = std::clamp<int64_t>(CeilDiv(count, 16 * kFoldThreads), 1, kFoldThreads);
  FoldKernel<<<blocks, kFoldThreads, 0, Native(stream)>>>(count, AsCuda(stream).workspace(), term,
                                                          combine, finish);
  return Check(cudaGetLastError(), "FoldKernel");
}

}  // namespace sparsed::cuda
