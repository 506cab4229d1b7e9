// How the thread blocks that share one right-hand side talk to one another. They all run at once.
#pragma once

#include <type_traits>

#include "kernels/primitives/columns.h"
#include "kernels/runtime/cuda/reduce.cuh"
#include "kernels/solvers/cg/cuda/tuning.h"

namespace sparsed::cuda {

// A number in global memory, with the iteration that it belongs to beside each 32 bits of it. A
// 64-bit access is atomic, so a reader that sees the right iteration has the number too. It gets
// from one block to another in one trip through L2, with no fence and no barrier.
template <typename T>
struct Mailbox;

template <>
struct Mailbox<float> {
  __device__ void Send(float value, uint32_t stamp) {
    asm volatile("st.relaxed.gpu.global.b64 [%0], %1;" ::"l"(this),
                 "l"(uint64_t{stamp} << 32 | __float_as_uint(value)));
  }
  __device__ bool TryReceive(float& value, uint32_t stamp) const {
    uint64_t seen;
    asm volatile("ld.relaxed.gpu.global.b64 %0, [%1];" : "=l"(seen) : "l"(this));
    value = __uint_as_float(static_cast<uint32_t>(seen));
    return seen >> 32 == stamp;
  }

  uint64_t word;
};

template <>
struct alignas(16) Mailbox<double> {
  __device__ void Send(double value, uint32_t stamp) {
    asm volatile("st.relaxed.gpu.global.v2.b64 [%0], {%1, %2};" ::"l"(this),
                 "l"(uint64_t{stamp} << 32 | static_cast<uint32_t>(__double2hiint(value))),
                 "l"(uint64_t{stamp} << 32 | static_cast<uint32_t>(__double2loint(value))));
  }
  __device__ bool TryReceive(double& value, uint32_t stamp) const {
    uint64_t high, low;
    asm volatile("ld.relaxed.gpu.global.v2.b64 {%0, %1}, [%2];"
                 : "=l"(high), "=l"(low)
                 : "l"(this));
    value = __hiloint2double(static_cast<int>(high), static_cast<int>(low));
    return high >> 32 == stamp && low >> 32 == stamp;
  }

  uint64_t words[2];
};

// The product of an 8 x 4 and a 4 x 8 matrix, of which each lane holds one element.
__device__ inline double2 MultiplyFragments(double a, double b) {
  double2 c;
  asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%2}, {%3}, {%4, %4};"
               : "=d"(c.x), "=d"(c.y)
               : "d"(a), "d"(b), "d"(0.0));
  return c;
}

// Every lane gets the same sums. An iteration is a chain of latencies, and two products with a
// matrix of ones are a shorter one than five rounds of shuffles. A solve whose type T is f32 takes
// the shuffles: it is the choice on cards with slow f64, where those products are slower still.
template <typename T, int kCount>
__device__ Totals<kCount> SumOverWarp(Totals<kCount> sums) {
  if constexpr (std::is_same_v<T, float>) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] = SumOverLanes(sums[i]);
  } else {
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      const double2 fours = MultiplyFragments(1, sums[i]);
      sums[i] = fours.x + fours.y;
    }
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] = MultiplyFragments(sums[i], 1).x;
  }
  return sums;
}

// Adds `sums` over all the threads of a team of gridDim.x blocks, each of which gets the same bits.
// It is also a barrier of the block, and calls `meanwhile` while the sums are on their way.
//
// `mailboxes` has kCount for each block. They and the shared memory here are used again at the next
// call with this kCount, so a call with another must come between: a block joins that one only once
// it has read everything from this one.
template <typename T, int kCount, typename Meanwhile>
__device__ Totals<kCount> SumOverTeam(Totals<kCount> sums, Mailbox<double>* mailboxes,
                                      uint32_t stamp, Meanwhile meanwhile) {
  __shared__ Totals<kCount> by_warp[kWarpSize];
  __shared__ Totals<kCount> received[kWarpSize];
  const int lane = threadIdx.x % kWarpSize;
  const int warp = threadIdx.x / kWarpSize;
  const auto sum_over_block = [&] {
    return SumOverWarp<T, kCount>(lane < kOnChip.threads / kWarpSize ? by_warp[lane]
                                                                     : Totals<kCount>{});
  };
  sums = SumOverWarp<T, kCount>(sums);
  if (lane == 0) by_warp[warp] = sums;
  __syncthreads();
  if (gridDim.x == 1) return sum_over_block();

  if (warp == 0) {
    sums = sum_over_block();
#pragma unroll
    for (int i = 0; i < kCount; ++i) {
      if (lane == 0) mailboxes[blockIdx.x * kCount + i].Send(sums[i], stamp);
    }
    __syncwarp();
  }
  meanwhile();
  const int receiving_warps = CeilDiv(gridDim.x, kWarpSize);
  if (warp < receiving_warps) {
    sums = {};
    for (bool arrived = threadIdx.x >= gridDim.x; !arrived;) {
      arrived = true;
#pragma unroll
      for (int i = 0; i < kCount; ++i) {
        arrived &= mailboxes[threadIdx.x * kCount + i].TryReceive(sums[i], stamp);
      }
    }
    sums = SumOverWarp<T, kCount>(sums);
    if (lane == 0) received[warp] = sums;
  }
  __syncthreads();
  sums = received[0];
  for (int other = 1; other < receiving_warps; ++other) {
#pragma unroll
    for (int i = 0; i < kCount; ++i) sums[i] += received[other][i];
  }
  return sums;
}

}  // namespace sparsed::cuda
