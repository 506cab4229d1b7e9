// What each implementation of the batched dense product is given.
#pragma once

#include <cstdint>

#include "kernels/runtime/device_array.h"

namespace sparsed {

// result = alpha * op(A) * op(B) + beta * C for each of `count` row-major matrices. The arrays
// share one type, f32 or f64. Each of `a`, `b` and `c` holds either `count` matrices or a single
// one, which then serves the whole batch. `result` may be a `c` of `count` matrices, and overlaps
// nothing else.
struct MatmulOperands {
  int64_t count = 1;
  // op(A) is rows x depth and op(B) is depth x columns. Each is at most kMaxDimension.
  int64_t rows = 0;
  int64_t columns = 0;
  int64_t depth = 0;
  bool transpose_a = false;
  bool transpose_b = false;
  double alpha = 1;  // As in BLAS, A and B are never read when it is zero.
  double beta = 0;

  DeviceArray a;
  DeviceArray b;
  DeviceArray c;  // Never read when beta is zero, and may then be empty.
  DeviceArray result;

  // The values from one matrix to the next: zero for a single matrix.
  int64_t a_stride() const { return a.size() > rows * depth ? rows * depth : 0; }
  int64_t b_stride() const { return b.size() > depth * columns ? depth * columns : 0; }
  int64_t c_stride() const { return c.size() > rows * columns ? rows * columns : 0; }
};

}  // namespace sparsed
