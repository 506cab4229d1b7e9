#include "kernels/ops/dense.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/dense/kernels.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/sparse/assemble.h"

namespace sparsed {
namespace {

Extents Padded(const Shape& shape) {
  Extents extents = {1, 1, 1};
  std::ranges::copy_backward(shape, extents.end());
  return extents;
}

absl::Status SumChecked(const DeviceArray& x, const ReducedAxis& axis, const DeviceArray& result,
                        Stream& stream) {
  if (!SumMayOverflow(x.dtype(), axis.length, result.dtype())) {
    return SPARSED_DISPATCH(stream, SumIntegers(x, axis, result, {}, stream));
  }
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray overflows, stream.Allocate(DType::kI64, 1));
  SPARSED_RETURN_IF_ERROR(stream.Zero(overflows.data(), overflows.bytes()));
  SPARSED_RETURN_IF_ERROR(
      SPARSED_DISPATCH(stream, SumIntegers(x, axis, result, overflows, stream)));
  SPARSED_ASSIGN_OR_RETURN(const int64_t count, stream.ReadIndex(overflows, 0));
  if (count == 0) return absl::OkStatus();
  return Invalid("a sum does not fit in {}: {}", DTypeName(result.dtype()),
                 result.dtype() == DType::kI32 ? "set its dtype to i64" : "cast x to f64 first");
}

}  // namespace

MapOperand Broadcast(DeviceArray array, const Shape& shape) {
  const Extents extents = Padded(shape);
  Extents strides = {extents[1] * extents[2], extents[2], 1};
  for (int axis = 0; axis < kMaxRank; ++axis) strides[axis] *= extents[axis] != 1;
  return {std::move(array), strides};
}

absl::StatusOr<DeviceArray> Map(Function function, std::span<const MapOperand> operands,
                                DType dtype, const Shape& shape, Stream& stream, bool bool_result) {
  SPARSED_ASSIGN_OR_RETURN(
      DeviceArray result, stream.Allocate(bool_result ? DType::kBool : dtype, ElementCount(shape)));
  // Operands that are whole or scalar are read as one long row, which needs no divisions.
  const Extents whole = Broadcast({}, shape).strides;
  std::vector<MapOperand> flat(operands.begin(), operands.end());
  const bool is_flat = std::ranges::all_of(flat, [&](MapOperand& operand) {
    const Extents strides = std::exchange(operand.strides, {0, 0, operand.strides != Extents{}});
    return strides == whole || strides == Extents{};
  });
  const Extents extents = is_flat ? Extents{1, 1, result.size()} : Padded(shape);
  if (is_flat) operands = flat;
  SPARSED_RETURN_IF_ERROR(
      SPARSED_DISPATCH(stream, Map(function, operands, dtype, extents, result, stream)));
  return result;
}

absl::StatusOr<DeviceArray> Transpose(const DeviceArray& x, const Shape& shape, Stream& stream) {
  const auto [count, rows, columns] = Padded(shape);
  const MapOperand swapped{x, {rows * columns, 1, columns}};
  return Map(Function::kCopy, {&swapped, 1}, x.dtype(), {count, columns, rows}, stream);
}

absl::StatusOr<DeviceArray> Cast(const DeviceArray& x, DType dtype, Stream& stream) {
  if (x.dtype() == dtype) return x;
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(dtype, x.size()));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, Cast(x, result, stream)));
  return result;
}

absl::StatusOr<DeviceArray> Gather(const DeviceArray& x, const Shape& shape,
                                   const DeviceArray& indices, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const int64_t bad,
                           SPARSED_DISPATCH(stream, FindOutside(indices, shape[0], stream)));
  if (bad < indices.size()) {
    SPARSED_ASSIGN_OR_RETURN(const int64_t index, stream.ReadIndex(indices, bad));
    return Invalid("indices[{}] is {}, out of range for {} rows counted from 0", bad, index,
                   shape[0]);
  }
  const int64_t width = ElementCount({shape.begin() + 1, shape.end()});
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(x.dtype(), indices.size() * width));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, GatherRows(x, indices, result, stream)));
  return result;
}

absl::StatusOr<MaskedRows> GatherMasked(const DeviceArray& x, const DeviceArray& mask,
                                        Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray rows,
                           SPARSED_DISPATCH(stream, FindTrue(mask, stream)));
  const int64_t width = mask.empty() ? 0 : x.size() / mask.size();
  SPARSED_ASSIGN_OR_RETURN(DeviceArray values, stream.Allocate(x.dtype(), rows.size() * width));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, GatherRows(x, rows, values, stream)));
  return MaskedRows{rows.size(), std::move(values)};
}

absl::StatusOr<DeviceArray> Reduce(Reduction reduction, const DeviceArray& x, const DeviceArray& y,
                                   Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(x.dtype(), 1));
  SPARSED_RETURN_IF_ERROR(
      SPARSED_DISPATCH(stream, Reduce(reduction, x, y, {.length = x.size()}, result, stream)));
  return result;
}

bool SumMayOverflow(DType from, int64_t length, DType to) {
  if (IsFloatingPoint(from)) return false;
  const int64_t term_bits = from == DType::kBool ? 1 : 8 * SizeOf(from);
  return term_bits + 64 - std::countl_zero(static_cast<uint64_t>(length)) > 8 * SizeOf(to);
}

absl::StatusOr<DeviceArray> SumAlong(const DeviceArray& x, const ReducedAxis& axis, DType dtype,
                                     Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(dtype, axis.outer * axis.inner));
  // An empty array has no address for the kernel to count from.
  if (x.empty()) {
    SPARSED_RETURN_IF_ERROR(stream.Zero(result.data(), result.bytes()));
  } else if (IsFloatingPoint(dtype)) {
    SPARSED_RETURN_IF_ERROR(
        SPARSED_DISPATCH(stream, Reduce(Reduction::kSum, x, {}, axis, result, stream)));
  } else {
    SPARSED_RETURN_IF_ERROR(SumChecked(x, axis, result, stream));
  }
  return result;
}

}  // namespace sparsed
