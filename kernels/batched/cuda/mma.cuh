// The tensor cores' product in f64, which rounds like a chain of fused multiply-adds.
#pragma once

namespace sparsed::cuda {

// C += A * B for a 16 x 4 matrix A and a 4 x 8 matrix B. The whole warp calls it. Lane 4 g + t has
// A(g, t) and A(g + 8, t) in `a`, B(t, g) in `b`, and columns 2 t and 2 t + 1 of rows g and g + 8
// of C in `top` and `bottom`.
__device__ inline void MultiplyAdd16x8x4(double2 a, double b, double (&top)[2],
                                         double (&bottom)[2]) {
#if __CUDA_ARCH__ >= 900
  asm volatile(
      "mma.sync.aligned.m16n8k4.row.col.f64.f64.f64.f64 {%0, %1, %2, %3}, {%4, %5}, {%6}, "
      "{%0, %1, %2, %3};"
      : "+d"(top[0]), "+d"(top[1]), "+d"(bottom[0]), "+d"(bottom[1])
      : "d"(a.x), "d"(a.y), "d"(b));
#else
  asm volatile(
      "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0, %1}, {%4}, {%6}, {%0, %1};\n"
      "mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%2, %3}, {%5}, {%6}, {%2, %3};"
      : "+d"(top[0]), "+d"(top[1]), "+d"(bottom[0]), "+d"(bottom[1])
      : "d"(a.x), "d"(a.y), "d"(b));
#endif
}

}  // namespace sparsed::cuda
