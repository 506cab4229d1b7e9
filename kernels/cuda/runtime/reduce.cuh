// Sums across threads, in an order that never changes.
#pragma once

#include "kernels/cuda/runtime/launch.cuh"

namespace sparsed::cuda {

// Sums `value` over each aligned group of `lanes` lanes, a power of two. The whole warp calls it,
// and every lane gets its group's sum.
template <typename T>
__device__ T SumOverLanes(T value, int lanes = kWarpSize) {
  for (int distance = lanes / 2; distance > 0; distance /= 2) {
    value += __shfl_xor_sync(kFullWarp, value, distance);
  }
  return value;
}

// The whole block calls it, and every thread gets the sum.
template <int kThreads, typename T>
__device__ T SumOverBlock(T value) {
  constexpr int kWarps = kThreads / kWarpSize;
  __shared__ T warp_sums[kWarps];
  value = SumOverLanes(value);
  __syncthreads();  // The sums of an earlier call have been read.
  if (threadIdx.x % kWarpSize == 0) warp_sums[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  return SumOverLanes(warp_sums[threadIdx.x % kWarps], kWarps);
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
