// A warp's share of one stage, in each kind of arithmetic.
//
// The sums are in fragments of 16 x 8, as mma.sync has them: lane l holds in element 2 i + j the
// left factor's line 8 i + l / 4 times the right factor's line 2 (l % 4) + j.
#pragma once

#include "kernels/blocksparse/cuda/mma/operand.cuh"

namespace sparsed::cuda::mma {

enum class Arithmetic { kF16, kBF16, kTf32, kF32 };

inline Arithmetic ArithmeticFor(DType dtype, bool allow_tf32) {
  return VisitBlockType(dtype, [&]<typename T>(T) {
    if (std::is_same_v<T, float>) return allow_tf32 ? Arithmetic::kTf32 : Arithmetic::kF32;
    return std::is_same_v<T, Half> ? Arithmetic::kF16 : Arithmetic::kBF16;
  });
}

#define SPARSED_MMA(form)                                                                         \
  asm("mma.sync.aligned." form " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};" \
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])                                \
      : "r"(left[0]), "r"(left[1]), "r"(left[2]), "r"(left[3]), "r"(right0), "r"(right1))

template <Arithmetic kArithmetic>
__device__ void MultiplyAdd(const uint32_t (&left)[4], uint32_t right0, uint32_t right1,
                            float (&sums)[4]) {
  if constexpr (kArithmetic == Arithmetic::kF16) {
    SPARSED_MMA("m16n8k16.row.col.f32.f16.f16.f32");
  } else if constexpr (kArithmetic == Arithmetic::kBF16) {
    SPARSED_MMA("m16n8k16.row.col.f32.bf16.bf16.f32");
  } else {
    SPARSED_MMA("m16n8k8.row.col.f32.tf32.tf32.f32");
  }
}

#undef SPARSED_MMA

// Loads 16 lines by 16 of the depth from (i, k), as four 8x8 matrices: the second is further along
// the lines, the third along the depth. With 8 lines the second repeats the first.
template <int kExtent, int kDepth>
__device__ void LoadMatrices(const Operand<2, kExtent, kDepth>& operand, int i, int k,
                             uint32_t (&to)[4]) {
  const int lane = threadIdx.x % kWarpSize;
  if (kExtent > 8) i += lane & 8;
  k += lane / 16 * 8;
  if (operand.along_depth) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(SharedAddress(operand.At(i + lane % 8, k)))
                 : "memory");
  } else {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(to[0]), "=r"(to[1]), "=r"(to[2]), "=r"(to[3])
                 : "r"(SharedAddress(operand.At(i, k + lane % 8)))
                 : "memory");
  }
}

template <int kExtent, int kDepth>
__device__ float LoadFloat(const Operand<4, kExtent, kDepth>& operand, int i, int k) {
  return *reinterpret_cast<const float*>(operand.At(i, k));
}

__device__ inline uint32_t RoundToTf32(float value) {
  uint32_t rounded;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(rounded) : "f"(value));
  return rounded;
}

// Each of these takes the left factor's lines from `first_line`, and kTerms of the depth from
// `first_term`.

template <Arithmetic kArithmetic, int kTerms, typename Left, typename Right, int kDown, int kAcross>
__device__ void AddHalves(const Left& left, const Right& right, int first_line, int first_term,
                          float (&sums)[kDown][kAcross][4]) {
#pragma unroll
  for (int k = 0; k < kTerms; k += 16) {
    uint32_t a[kDown][4];
#pragma unroll
    for (int m = 0; m < kDown; ++m) LoadMatrices(left, first_line + 16 * m, first_term + k, a[m]);
#pragma unroll
    for (int n = 0; n < kAcross; n += 2) {
      uint32_t b[4];
      LoadMatrices(right, 8 * n, first_term + k, b);
#pragma unroll
      for (int m = 0; m < kDown; ++m) {
        MultiplyAdd<kArithmetic>(a[m], b[0], b[2], sums[m][n]);
        if constexpr (kAcross > 1) MultiplyAdd<kArithmetic>(a[m], b[1], b[3], sums[m][n + 1]);
      }
    }
  }
}

template <int kTerms, typename Left, typename Right, int kDown, int kAcross>
__device__ void AddTf32(const Left& left, const Right& right, int first_line, int first_term,
                        float (&sums)[kDown][kAcross][4]) {
  const int line = threadIdx.x % kWarpSize / 4;
#pragma unroll 1
  for (int k = 0; k < kTerms; k += 8) {
    const int term = first_term + k + threadIdx.x % 4;
    uint32_t a[kDown][4];
#pragma unroll
    for (int i = 0; i < 4 * kDown; ++i) {
      a[i / 4][i % 4] = RoundToTf32(
          LoadFloat(left, first_line + line + i / 4 * 16 + i % 2 * 8, term + i / 2 % 2 * 4));
    }
#pragma unroll
    for (int n = 0; n < kAcross; ++n) {
      const uint32_t b0 = RoundToTf32(LoadFloat(right, 8 * n + line, term));
      const uint32_t b1 = RoundToTf32(LoadFloat(right, 8 * n + line, term + 4));
#pragma unroll
      for (int m = 0; m < kDown; ++m) MultiplyAdd<Arithmetic::kTf32>(a[m], b0, b1, sums[m][n]);
    }
  }
}

template <int kTerms, typename Left, typename Right, int kDown, int kAcross>
__device__ void AddFloats(const Left& left, const Right& right, int first_line, int first_term,
                          float (&sums)[kDown][kAcross][4]) {
  const int line = first_line + threadIdx.x % kWarpSize / 4;
#pragma unroll 2
  for (int k = 0; k < kTerms; ++k) {
    float a[2 * kDown];
#pragma unroll
    for (int i = 0; i < 2 * kDown; ++i) a[i] = LoadFloat(left, line + 8 * i, first_term + k);
#pragma unroll
    for (int j = 0; j < 2 * kAcross; ++j) {
      const float b = LoadFloat(right, j / 2 * 8 + threadIdx.x % 4 * 2 + j % 2, first_term + k);
#pragma unroll
      for (int i = 0; i < 2 * kDown; ++i) {
        float& sum = sums[i / 2][j / 2][i % 2 * 2 + j % 2];
        sum = fmaf(a[i], b, sum);
      }
    }
  }
}

}  // namespace sparsed::cuda::mma
