// GELU for a result that is about to be rounded to 16 bits. It needs no erfc.
#pragma once

#include "kernels/dense/activation.h"

namespace sparsed::cuda {

// Gelu(x) is Relu(x) - |x| * NormalCdf(-|x|), and the logarithm of the last factor is nearly a
// parabola. The polynomial is a minimax fit to it. The relative error is under 2e-5 from -5.5 up;
// below that, where the result is about -1e-7 or nearer zero, it is under 1%.
__device__ inline float QuickGelu(float x) {
  constexpr float kUnderflow = 14;  // From here the power is zero.
  constexpr float kCoefficients[] = {4.96701205e-08f,  -2.80969198e-06f, 6.80667654e-05f,
                                     -0.000942013285f, 0.00845759269f,   -0.0537065491f,
                                     -0.458850205f,    -1.15104687f,     -1.00001645f};
  const float distance = fminf(fabsf(x), kUnderflow);
  float logarithm = kCoefficients[0];
#pragma unroll
  for (int i = 1; i < sizeof(kCoefficients) / sizeof(float); ++i) {
    logarithm = fmaf(logarithm, distance, kCoefficients[i]);
  }
  float tail;
  asm("ex2.approx.ftz.f32 %0, %1;" : "=f"(tail) : "f"(logarithm));
  return fmaf(-distance, tail, Relu(x));
}

}  // namespace sparsed::cuda
