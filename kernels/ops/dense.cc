#include "kernels/ops/dense.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/dense/kernels.h"
#include "kernels/runtime/dispatch.h"

namespace sparsed {
namespace {

Extents Padded(const Shape& shape) {
  Extents extents;
  extents.fill(1);
  std::ranges::copy_backward(shape, extents.end());
  return extents;
}

// Joins each axis with the next where all operands step through both as through one. So those that
// are whole or scalar are read as one long row, which needs no divisions.
Extents JoinAxes(const Extents& extents, std::span<MapOperand> operands) {
  Extents joined = Padded({});
  int last = kMaxRank;
  for (int axis = kMaxRank - 1; axis >= 0; --axis) {
    if (extents[axis] == 1) continue;
    const auto continues = [&](const MapOperand& operand) {
      return operand.strides[axis] == operand.strides[last] * joined[last];
    };
    if (last == kMaxRank || !std::ranges::all_of(operands, continues)) {
      --last;
      for (MapOperand& operand : operands) operand.strides[last] = operand.strides[axis];
    }
    joined[last] *= extents[axis];
  }
  return joined;
}

absl::Status SumChecked(const DeviceArray& x, const AxisSplit& axis, const DeviceArray& result,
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
  Extents strides;
  int64_t stride = 1;
  for (int axis = kMaxRank - 1; axis >= 0; --axis) {
    strides[axis] = extents[axis] == 1 ? 0 : stride;
    stride *= extents[axis];
  }
  return {std::move(array), strides};
}

absl::StatusOr<DeviceArray> Map(Function function, std::span<const MapOperand> operands,
                                DType dtype, const Shape& shape, Stream& stream, bool bool_result) {
  SPARSED_ASSIGN_OR_RETURN(
      DeviceArray result, stream.Allocate(bool_result ? DType::kBool : dtype, ElementCount(shape)));
  SPARSED_RETURN_IF_ERROR(MapInto(result, function, operands, dtype, shape, stream));
  return result;
}

absl::Status MapInto(const DeviceArray& result, Function function,
                     std::span<const MapOperand> operands, DType dtype, const Shape& shape,
                     Stream& stream) {
  std::vector<MapOperand> joined(operands.begin(), operands.end());
  const Extents extents = JoinAxes(Padded(shape), joined);
  return SPARSED_DISPATCH(stream, Map(function, joined, dtype, extents, result, stream));
}

absl::StatusOr<DeviceArray> Transpose(const DeviceArray& x, const Shape& shape, Stream& stream) {
  MapOperand swapped = Broadcast(x, shape);
  std::swap(swapped.strides[kMaxRank - 1], swapped.strides[kMaxRank - 2]);
  Shape result = shape;
  std::swap(result.end()[-1], result.end()[-2]);
  return Map(Function::kCopy, {&swapped, 1}, x.dtype(), result, stream);
}

absl::StatusOr<DeviceArray> Cast(const DeviceArray& x, DType dtype, Stream& stream) {
  if (x.dtype() == dtype) return x;
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(dtype, x.size()));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, Cast(x, result, stream)));
  return result;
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

absl::StatusOr<DeviceArray> SumAlong(const DeviceArray& x, const AxisSplit& axis, DType dtype,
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

absl::StatusOr<DeviceArray> MeanAlong(const DeviceArray& x, const AxisSplit& axis, double divisor,
                                      Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(x.dtype(), axis.outer * axis.inner));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, Mean(x, axis, divisor, result, stream)));
  return result;
}

absl::StatusOr<Picked> ExtremesAlong(const DeviceArray& x, const AxisSplit& axis, bool smallest,
                                     Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(Picked found,
                           Picked::Allocate(x.dtype(), axis.outer * axis.inner, stream));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, FindExtremes(x, axis, smallest, found, stream)));
  return found;
}

}  // namespace sparsed
