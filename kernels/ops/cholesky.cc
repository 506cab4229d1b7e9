#include "kernels/ops/cholesky.h"

#include "kernels/batched/cpu/cholesky.h"
#include "kernels/batched/cuda/cholesky/blocked/tuning.h"
#include "kernels/batched/cuda/cholesky/cholesky.h"
#include "kernels/batched/cuda/cholesky/tuning.h"
#include "kernels/batched/vendor/cholesky.h"
#include "kernels/core/shape.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/runtime/check_array.h"
#include "kernels/runtime/dispatch.h"

namespace sparsed {
namespace {

absl::Status CheckOperands(const CholeskyOperands& operands) {
  const int64_t count = operands.count;
  const int64_t order = operands.layout.order;
  const DType dtype = operands.a.dtype();
  if (!IsReal(dtype)) return Invalid("a is {}, not f32 or f64", DTypeName(dtype));
  if (operands.factored && operands.job == CholeskyJob::kFactor) {
    return Invalid("a factor cannot be factored");
  }
  SPARSED_RETURN_IF_ERROR(CheckedElementCount({count, order, order}).status());
  SPARSED_RETURN_IF_ERROR(CheckArray("a", operands.a, dtype, count * operands.layout.size()));
  if (operands.job == CholeskyJob::kSolve) {
    SPARSED_ASSIGN_OR_RETURN(const int64_t size,
                             CheckedElementCount({count, order, operands.width}));
    SPARSED_RETURN_IF_ERROR(CheckArray("b", operands.b, dtype, size));
  }
  SPARSED_RETURN_IF_ERROR(
      CheckArray("the result", operands.result, dtype, count * operands.result_size()));
  SPARSED_RETURN_IF_ERROR(CheckArray("info", operands.info, DType::kI32, count));
  if (operands.log_determinant.empty()) return absl::OkStatus();
  return CheckArray("the log-determinant", operands.log_determinant, dtype, count);
}

// No route sees an empty batch, or matrices of order 0, whose determinant is 1.
template <typename Route>
absl::Status Run(const CholeskyOperands& operands, Stream& stream, Route route) {
  SPARSED_RETURN_IF_ERROR(CheckOperands(operands));
  if (!operands.a.empty()) return route();
  for (const DeviceArray& output : {operands.info, operands.log_determinant}) {
    if (!output.empty()) SPARSED_RETURN_IF_ERROR(stream.Zero(output.data(), output.bytes()));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status Cholesky(const CholeskyOperands& operands, Stream& stream) {
  return Run(operands, stream, [&] {
#ifdef SPARSED_WITH_CUDA
    if (stream.device().backend() == Backend::kCuda &&
        operands.layout.order > cuda::kMaxBlockedOrder) {
      return vendor::Cholesky(operands, vendor::Pieces::kUniform, stream);
    }
#endif
    return SPARSED_DISPATCH(stream, Cholesky(operands, stream));
  });
}

absl::Status VendorCholesky([[maybe_unused]] const CholeskyOperands& operands,
                            [[maybe_unused]] Stream& stream) {
#ifdef SPARSED_WITH_CUDA
  if (stream.device().backend() == Backend::kCuda) {
    return Run(operands, stream,
               [&] { return vendor::Cholesky(operands, vendor::Pieces::kFastest, stream); });
  }
#endif
  return absl::FailedPreconditionError("cuSOLVER needs the CUDA backend");
}

const char* CholeskyAlgorithm(const CholeskyOperands& operands, Backend backend) {
  if (backend == Backend::kCpu) return "cpu-cholesky";
  if (operands.layout.order > cuda::kMaxBlockedOrder) return "cusolver";
  if (!cuda::IsFused(operands)) return "blocked";
  const int threads =
      cuda::TeamShapeFor(static_cast<int>(operands.layout.order), SizeOf(operands.a.dtype()),
                         operands.job == CholeskyJob::kInverse)
          .threads();
  return threads == 1 ? "fused-thread" : (threads <= 32 ? "fused-warp" : "fused-block");
}

absl::StatusOr<CholeskyFailures> CountFailures(const DeviceArray& info, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckArray("info", info, DType::kI32, info.size()));
  return SPARSED_DISPATCH(stream, CountFailures(info, stream));
}

}  // namespace sparsed
