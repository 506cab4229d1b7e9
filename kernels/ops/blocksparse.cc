#include "kernels/ops/blocksparse.h"

#include "kernels/blocksparse/cpu/blocksparse.h"
#include "kernels/blocksparse/cuda/plan.h"
#include "kernels/blocksparse/vendor/blocksparse.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/assemble.h"
#include "kernels/runtime/check_array.h"

namespace sparsed {
namespace {

absl::Status CheckCall(DType dtype, int64_t samples, const Tiling& tiling) {
  const int width = tiling.width;
  if (width != 0 && width != 64 && width != 128 && width != 256) {
    return Invalid("a tile is 64, 128 or 256 wide, not {}", width);
  }
  if (tiling.splits < 0 || tiling.splits > kMaxSplits) {
    return Invalid("a sum has up to {} parts, not {}", kMaxSplits, tiling.splits);
  }
  if (!IsBlockType(dtype)) return Invalid("x is {}, not f16, bf16 or f32", DTypeName(dtype));
  if (samples >= 0 && samples <= kMaxDimension) return absl::OkStatus();
  return Invalid("a product takes from 0 to {} samples, not {}", kMaxDimension, samples);
}

absl::Status CheckOperand(std::string_view name, const DeviceArray& array, DType dtype,
                          int64_t size) {
  constexpr int kAlignment = 16;
  SPARSED_RETURN_IF_ERROR(CheckArray(name, array, dtype, size));
  if (reinterpret_cast<uintptr_t>(array.data()) % kAlignment == 0) return absl::OkStatus();
  return Invalid("{} does not start on a multiple of {} bytes", name, kAlignment);
}

}  // namespace

absl::Status BlockSparsePlan::Bsmm(const BsmmOperands& operands, Stream& stream) const {
  const DType dtype = operands.x.dtype();
  const int64_t samples = operands.samples;
  const int64_t inputs = operands.transpose ? pattern_.rows : pattern_.columns;
  const int64_t outputs = operands.transpose ? pattern_.columns : pattern_.rows;
  SPARSED_RETURN_IF_ERROR(CheckCall(dtype, samples, operands.tiling));
  SPARSED_RETURN_IF_ERROR(CheckOperand("W", operands.values, dtype, pattern_.value_count()));
  SPARSED_RETURN_IF_ERROR(CheckOperand("x", operands.x, dtype, inputs * samples));
  SPARSED_RETURN_IF_ERROR(CheckOperand("the result", operands.result, dtype, outputs * samples));
  if (!operands.bias.empty()) {
    SPARSED_RETURN_IF_ERROR(CheckArray("the bias", operands.bias, dtype, outputs));
  }
  if (!operands.pre_activation.empty()) {
    SPARSED_RETURN_IF_ERROR(
        CheckOperand("the pre-activation", operands.pre_activation, dtype, outputs * samples));
  }
  return operands.result.empty() ? absl::OkStatus() : RunBsmm(operands, stream);
}

absl::Status BlockSparsePlan::Sddmm(const SddmmOperands& operands, Stream& stream) const {
  const DType dtype = operands.x.dtype();
  const int64_t samples = operands.samples;
  const DeviceArray& result = operands.result;
  SPARSED_RETURN_IF_ERROR(CheckCall(dtype, samples, operands.tiling));
  SPARSED_RETURN_IF_ERROR(CheckOperand("dy", operands.dy, dtype, pattern_.rows * samples));
  SPARSED_RETURN_IF_ERROR(CheckOperand("x", operands.x, dtype, pattern_.columns * samples));
  SPARSED_RETURN_IF_ERROR(CheckOperand("the result", result,
                                       result.dtype() == DType::kF32 ? DType::kF32 : dtype,
                                       pattern_.value_count()));
  if (result.empty()) return absl::OkStatus();
  return samples == 0 ? stream.Zero(result.data(), result.bytes()) : RunSddmm(operands, stream);
}

absl::StatusOr<std::unique_ptr<BlockSparsePlan>> PlanBlockSparse(
    const BsrPattern& pattern, Stream& stream, [[maybe_unused]] BlockSparsePath path) {
  SPARSED_ASSIGN_OR_RETURN(const Assembly transposed, Transpose(pattern.blocks, stream));
#ifdef SPARSED_WITH_CUDA
  if (stream.device().backend() == Backend::kCuda) {
    return cuda::PlanBlockSparse(pattern, transposed, path, stream);
  }
#endif
  return cpu::PlanBlockSparse(pattern, transposed);
}

absl::StatusOr<std::unique_ptr<BlockSparsePlan>> PlanVendorBlockSparse(
    [[maybe_unused]] const BsrPattern& pattern, [[maybe_unused]] Stream& stream) {
#ifdef SPARSED_WITH_CUDA
  if (stream.device().backend() == Backend::kCuda) {
    SPARSED_ASSIGN_OR_RETURN(const Assembly transposed, Transpose(pattern.blocks, stream));
    return vendor::PlanBlockSparse(pattern, transposed, stream);
  }
#endif
  return absl::FailedPreconditionError("cuSPARSE needs the CUDA backend");
}

}  // namespace sparsed
