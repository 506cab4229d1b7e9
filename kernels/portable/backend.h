// The files of this folder hold the kernels that are plain loops on either backend. Each is
// compiled twice: as C++ into namespace cpu, and as CUDA into namespace cuda. This header gives
// them the loops of the backend at hand: ForEach, ExclusiveSum and FoldAll.
//
// nvcc allows a SPARSED_LAMBDA only in a named function, never within a generic lambda.
#pragma once

#include <cmath>
#include <type_traits>

#include "kernels/core/status.h"
#include "kernels/portable/kernels.h"

#ifdef __CUDACC__
#include "kernels/cuda/dense/loops.cuh"
#define SPARSED_BACKEND cuda
#define SPARSED_LAMBDA [=] __device__
#else
#include "kernels/cpu/loops.h"
#define SPARSED_BACKEND cpu
#define SPARSED_LAMBDA [=]
#endif

namespace sparsed::SPARSED_BACKEND {

// VisitDType for the types that an object can hold.
template <typename Visitor>
decltype(auto) VisitValue(DType dtype, Visitor&& visit) {
  if (IsReal(dtype)) return VisitReal(dtype, visit);
  if (dtype == DType::kI32) return visit(int32_t{});
  return dtype == DType::kF16 ? visit(Half{}) : visit(BFloat16{});
}

// Floating-point types round to nearest. i32 rounds toward zero, saturates, and takes NaN as 0.
template <typename T>
SPARSED_HOST_DEVICE T FromDouble(double value) {
  if constexpr (std::is_same_v<T, int32_t>) {
    return std::isnan(value) ? 0 : static_cast<T>(fmin(fmax(value, -0x1p31), 0x1p31 - 1));
  } else {
    return static_cast<T>(value);
  }
}

}  // namespace sparsed::SPARSED_BACKEND
