// The folders named portable hold the kernels that are plain loops on either backend. Each is
// compiled twice: as C++ into namespace cpu, and as CUDA into namespace cuda. This header gives
// them the loops of the backend at hand: ForEach, ExclusiveSum and FoldAll.
//
// nvcc allows a SPARSED_LAMBDA only in a named function, never within a generic lambda.
#pragma once

#include <cmath>
#include <limits>
#include <type_traits>

#include "kernels/core/status.h"

#ifdef __CUDACC__
#include "kernels/primitives/cuda/loops.cuh"
#define SPARSED_BACKEND cuda
#define SPARSED_DEVICE __device__
#define SPARSED_UNROLL _Pragma("unroll")
#else
#include "kernels/primitives/cpu/loops.h"
#define SPARSED_BACKEND cpu
#define SPARSED_DEVICE
#define SPARSED_UNROLL
#endif

#define SPARSED_LAMBDA [=] SPARSED_DEVICE

namespace sparsed::SPARSED_BACKEND {

// Floating-point types round to nearest. Integers round toward zero, saturate, and take NaN as 0.
template <typename T>
SPARSED_HOST_DEVICE T FromDouble(double value) {
  if constexpr (std::is_integral_v<T>) {
    constexpr auto kLowest = static_cast<double>(std::numeric_limits<T>::min());
    if (value >= -kLowest) return std::numeric_limits<T>::max();
    return std::isnan(value) ? 0 : static_cast<T>(fmax(value, kLowest));
  } else {
    return static_cast<T>(value);
  }
}

// Element i is the sum of count_of(0) to count_of(i - 1), up to i == items. True counts as one.
template <typename Count>
absl::StatusOr<DeviceArray> CountBefore(int64_t items, Stream& stream, Count count_of) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray counts, stream.Allocate(DType::kI64, items + 1));
  int64_t* count = counts.data<int64_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      items + 1, stream, SPARSED_LAMBDA(int64_t i) { count[i] = i < items ? count_of(i) : 0; }));
  SPARSED_RETURN_IF_ERROR(ExclusiveSum(count, items + 1, stream));
  return counts;
}

}  // namespace sparsed::SPARSED_BACKEND
