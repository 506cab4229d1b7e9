// Single values whose type is known only at run time, for code outside the inner loops.
#pragma once

#include <cuda_bf16.h>
#include <cuda_fp16.h>

#include "kernels/core/dtype.h"

namespace sparsed::cuda {

// `dtype` is f16, bf16 or f32 throughout: BlockSparsePlan refuses any other before a kernel runs.

__device__ inline float LoadValue(const void* array, int64_t at, DType dtype) {
  if (dtype == DType::kF16) return __half2float(static_cast<const __half*>(array)[at]);
  if (dtype == DType::kBF16) return __bfloat162float(static_cast<const __nv_bfloat16*>(array)[at]);
  if (dtype != DType::kF32) __trap();
  return static_cast<const float*>(array)[at];
}

__device__ inline void StoreValue(void* array, int64_t at, DType dtype, float value) {
  if (dtype == DType::kF16) {
    static_cast<__half*>(array)[at] = __float2half_rn(value);
  } else if (dtype == DType::kBF16) {
    static_cast<__nv_bfloat16*>(array)[at] = __float2bfloat16_rn(value);
  } else {
    static_cast<float*>(array)[at] = value;
  }
}

// Two values rounded to f16 or bf16, as they lie in memory.
__device__ inline uint32_t PackPair(float first, float second, DType dtype) {
  uint32_t pair;
  if (dtype == DType::kF16) {
    asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  } else {
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
  }
  return pair;
}

}  // namespace sparsed::cuda
