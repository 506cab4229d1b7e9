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

template <typename Predicate>
absl::Status FillBits(uint32_t* bits, int64_t words, int64_t count, Stream& stream,
                      Predicate holds) {
  // ForEach gives each aligned group of 32 items to one warp.
  return ForEach(kWarpSize * words, stream, [=] __device__(int64_t i) {
    const uint32_t word = __ballot_sync(kFullWarp, i < count && holds(i));
    if (i % kWarpSize == 0) bits[i / kWarpSize] = word;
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
