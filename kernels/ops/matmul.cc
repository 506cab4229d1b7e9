#include "kernels/ops/matmul.h"

#include <algorithm>

#include "kernels/batched/cpu/matmul.h"
#include "kernels/batched/cuda/matmul/matmul.h"
#include "kernels/batched/cuda/matmul/tuning.h"
#include "kernels/batched/vendor/matmul.h"
#include "kernels/core/shape.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/runtime/check_array.h"
#include "kernels/runtime/dispatch.h"

namespace sparsed {
namespace {

absl::Status CheckOperands(const MatmulOperands& operands) {
  const DType dtype = operands.result.dtype();
  if (!IsReal(dtype)) return Invalid("the result is {}, not f32 or f64", DTypeName(dtype));
  const int64_t longest = std::max({operands.rows, operands.columns, operands.depth});
  if (longest > kMaxDimension) {
    return Invalid("a matrix has at most {} rows or columns, not {}", kMaxDimension, longest);
  }
  const auto check = [&](std::string_view name, const DeviceArray& array, int64_t rows,
                         int64_t columns, bool may_broadcast) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const int64_t size,
                             CheckedElementCount({operands.count, rows, columns}));
    const bool single = may_broadcast && array.size() == rows * columns;
    return CheckArray(name, array, dtype, single ? array.size() : size);
  };
  SPARSED_RETURN_IF_ERROR(check("a", operands.a, operands.rows, operands.depth, true));
  SPARSED_RETURN_IF_ERROR(check("b", operands.b, operands.depth, operands.columns, true));
  if (operands.beta != 0) {
    SPARSED_RETURN_IF_ERROR(check("c", operands.c, operands.rows, operands.columns, true));
  }
  return check("the result", operands.result, operands.rows, operands.columns, false);
}

// No route sees an empty result, and each sees a product that does not count as a depth of zero.
template <typename Route>
absl::Status Run(MatmulOperands operands, Route route) {
  SPARSED_RETURN_IF_ERROR(CheckOperands(operands));
  if (operands.result.empty()) return absl::OkStatus();
  if (operands.result.dtype() == DType::kF32) {
    operands.alpha = static_cast<float>(operands.alpha);
    operands.beta = static_cast<float>(operands.beta);
  }
  if (operands.alpha == 0 || operands.depth == 0) {
    operands.alpha = 0;
    operands.depth = 0;
  }
  return route(operands);
}

}  // namespace

absl::Status Matmul(const MatmulOperands& operands, Stream& stream) {
  return Run(operands, [&](const MatmulOperands& checked) {
#ifdef SPARSED_WITH_CUDA
    if (stream.device().backend() == Backend::kCuda && !cuda::IsSmallProduct(checked)) {
      return vendor::Matmul(checked, stream);
    }
#endif
    return SPARSED_DISPATCH(stream, Matmul(checked, stream));
  });
}

absl::Status VendorMatmul([[maybe_unused]] const MatmulOperands& operands,
                          [[maybe_unused]] Stream& stream) {
#ifdef SPARSED_WITH_CUDA
  if (stream.device().backend() == Backend::kCuda) {
    return Run(operands,
               [&](const MatmulOperands& checked) { return vendor::Matmul(checked, stream); });
  }
#endif
  return absl::FailedPreconditionError("cuBLAS needs the CUDA backend");
}

const char* MatmulAlgorithm(const MatmulOperands& operands, Backend backend) {
  if (backend == Backend::kCpu) return "cpu-matmul";
  return cuda::IsSmallProduct(operands) ? "tiled" : "cublas";
}

}  // namespace sparsed
