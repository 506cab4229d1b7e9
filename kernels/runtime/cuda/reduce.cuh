// Reductions across threads, in an order that never changes.
#pragma once

#include "kernels/runtime/cuda/launch.cuh"

namespace sparsed::cuda {

// Combines `value` over each aligned group of `lanes` lanes, a power of two. The whole warp calls
// it, and every lane gets its group's result.
template <typename T, typename Combine>
__device__ T FoldOverLanes(T value, int lanes, Combine combine) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value = combine(value, __shfl_xor_sync(kFullWarp, value, distance));
  }
  return value;
}

// The whole block calls it, and every thread gets the result.
template <int kThreads, typename T, typename Combine>
__device__ T FoldOverBlock(T value, Combine combine) {
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ T by_warp[kWarps];
  value = FoldOverLanes(value, kWarpSize, combine);
  __syncthreads();  // The values of an earlier call have been read.
  if (threadIdx.x % kWarpSize == 0) by_warp[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return FoldOverLanes(by_warp[threadIdx.x % kWarps], kWarps, combine);
}

template <typename T>
__device__ T SumOverLanes(T value, int lanes = kWarpSize) {
  return FoldOverLanes(value, lanes, [](T a, T b) { return a + b; });
}

template <int kThreads, typename T>
__device__ T SumOverBlock(T value) {
  return FoldOverBlock<kThreads>(value, [](T a, T b) { return a + b; });
}

// True in the block that calls it last, which then sees what every block wrote before its call if
// it reads with __ldcg. The whole block calls it. `ticket` is zero before and after the kernel.
__device__ inline bool IsLastBlock(unsigned* ticket) {
  __threadfence();
  __syncthreads();
  const bool last = threadIdx.x == 0 && atomicInc(ticket, gridDim.x - 1) == gridDim.x - 1;
  if (!__syncthreads_or(last)) return false;
  __threadfence();
  return true;
}

}  // namespace sparsed::cuda
