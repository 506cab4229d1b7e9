// What each implementation of the batched Cholesky operations is given.
#pragma once

#include <cstdint>
#include <limits>

#include "kernels/core/host_device.h"
#include "kernels/runtime/device_array.h"

namespace sparsed {

enum class CholeskyJob {
  kFactor,   // L with A = L * L^T, or for the upper triangle U with A = U^T * U.
  kInverse,  // A^-1.
  kSolve,    // X with A * X = B.
};

enum class Triangle { kLower, kUpper };

// How one symmetric or triangular matrix lies in memory. A full one is row-major. A packed one
// holds only its triangle, row after row: a00 a10 a11 a20 ... or a00 a01 a02 ... a11 a12 ...
struct TriangleLayout {
  int64_t order = 0;
  Triangle triangle = Triangle::kLower;
  bool packed = false;

  // The values that one matrix takes.
  SPARSED_HOST_DEVICE constexpr int64_t size() const {
    return packed ? order * (order + 1) / 2 : order * order;
  }

  // Where the chosen triangle holds entry (i, j) with j <= i, or its mirror image.
  SPARSED_HOST_DEVICE constexpr int64_t At(int64_t i, int64_t j) const {
    if (triangle == Triangle::kLower) return packed ? i * (i + 1) / 2 + j : i * order + j;
    return packed ? j * order - j * (j + 1) / 2 + i : j * order + i;
  }
};

// `a`, `b`, `result` and `log_determinant` share one type, f32 or f64. No output overlaps an input.
struct CholeskyOperands {
  CholeskyJob job = CholeskyJob::kInverse;
  int64_t count = 0;      // Matrices in the batch.
  TriangleLayout layout;  // Of `a`, and of a factor or an inverse.
  int64_t width = 0;      // Right-hand sides of each matrix; kSolve only.

  DeviceArray a;  // count * layout.size(). Whatever the other triangle holds has no effect.
  DeviceArray b;  // count * order * width, row-major; kSolve only.

  // The shape of `b` for kSolve, else of `a`. A full inverse is exactly symmetric, and the other
  // triangle of a full factor is zero.
  DeviceArray result;
  // An i32 for each matrix: 0, or as in LAPACK the order of the first leading minor that is not
  // positive definite. A minor that holds NaN or infinity counts as such; see IsGoodPivot. All of a
  // failed matrix's result, and its log-determinant, is NaN.
  DeviceArray info;
  // The natural logarithm of each determinant. Leave it empty to skip the work.
  DeviceArray log_determinant;

  // `a` holds the result of kFactor, and stands for the matrices that it factors. A leading minor
  // then fails if its last row of L is not finite, or ends in a number that IsGoodDiagonal refuses.
  bool factored = false;

  // The values that `result` holds for one matrix.
  int64_t result_size() const {
    return job == CholeskyJob::kSolve ? layout.order * width : layout.size();
  }
};

// Whether elimination may go on past a pivot, the square of a diagonal entry of the factor. A
// subnormal one counts as zero, since its reciprocal may overflow.
template <typename T>
SPARSED_HOST_DEVICE constexpr bool IsGoodPivot(T pivot) {
  return pivot >= std::numeric_limits<T>::min() && pivot <= std::numeric_limits<T>::max();
}

// The same for a diagonal entry of a factor that was given.
template <typename T>
SPARSED_HOST_DEVICE constexpr bool IsGoodDiagonal(T entry) {
  return entry > 0 && IsGoodPivot(entry * entry);
}

struct CholeskyFailures {
  int64_t count = 0;
  int64_t first = -1;  // The index of the first matrix that failed, or -1.
};

}  // namespace sparsed
