// What the pivots of an elimination say about its matrix. `pivots.Pivot(k)` gives the k-th, and may
// be called for any k below kSide * kSpan.
#pragma once

#include <numbers>

#include "kernels/batched/cholesky_operands.h"
#include "kernels/runtime/cuda/reduce.cuh"

namespace sparsed::cuda {

// For a positive normal x: its significand, from [1, 2). Adds its exponent to `exponents`.
__device__ inline float Significand(float x, int& exponents) {
  const int exponent = (__float_as_int(x) >> 23) - 127;
  exponents += exponent;
  return __int_as_float(__float_as_int(x) - (exponent << 23));
}
__device__ inline double Significand(double x, int& exponents) {
  const int exponent = (__double2hiint(x) >> 20) - 1023;
  exponents += exponent;
  return __hiloint2double(__double2hiint(x) - (exponent << 20), __double2loint(x));
}

// LAPACK's info. The whole warp calls it, with `lane` counting through each kSide threads. NaN or
// infinity in row i of the triangle reaches pivot i and no earlier one.
template <typename T, int kSide, int kSpan, typename Pivots>
__device__ int Judge(const Pivots& pivots, int order, int lane) {
  int first_bad = order;
#pragma unroll
  for (int block = kSpan - 1; block >= 0; --block) {
    const int k = block * kSide + lane;
    if ((k < order) & !IsGoodPivot(pivots.Pivot(k))) first_bad = k;
  }
#pragma unroll
  for (int distance = kSide / 2; distance > 0; distance /= 2) {
    first_bad = min(first_bad, __shfl_xor_sync(kFullWarp, first_bad, distance));
  }
  return first_bad == order ? 0 : first_bad + 1;
}

// The logarithm of the product of good pivots; called like Judge. Multiplying significands and
// adding exponents cannot overflow, and leaves each thread one logarithm to take.
template <typename T, int kSide, int kSpan, typename Pivots>
__device__ T LogDeterminant(const Pivots& pivots, int order, int lane) {
  T product = 1;
  int exponents = 0;
#pragma unroll
  for (int block = 0; block < kSpan; ++block) {
    const int k = block * kSide + lane;
    if (k < order) product *= Significand(pivots.Pivot(k), exponents);
  }
  return SumOverLanes(fma(static_cast<T>(exponents), std::numbers::ln2_v<T>, log(product)), kSide);
}

}  // namespace sparsed::cuda
