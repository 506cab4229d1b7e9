#include "kernels/ops/take.h"

#include "kernels/core/text.h"
#include "kernels/dense/kernels.h"
#include "kernels/ops/dense.h"
#include "kernels/ops/sparse.h"

namespace sparsed {

namespace {

Indices Unchecked(const DeviceArray& array, const IndexedAxis& axis) {
  return {array.size(), array, axis.extent, axis.wrap_negative};
}

}  // namespace

absl::StatusOr<Indices> CheckIndices(const DeviceArray& array, const IndexedAxis& axis,
                                     Stream& stream) {
  Indices indices = Unchecked(array, axis);
  indices.rising = true;
  if (array.empty()) return indices;
  if (array.dtype() == DType::kBool) {
    SPARSED_ASSIGN_OR_RETURN(indices.array, SPARSED_DISPATCH(stream, FindTrue(array, stream)));
    indices.count = indices.array.size();
    return indices;
  }
  SPARSED_ASSIGN_OR_RETURN(const IndexFacts facts, InspectIndices(indices, stream));
  indices.rising = facts.rising;
  if (facts.first_outside == indices.count) return indices;
  SPARSED_ASSIGN_OR_RETURN(const int64_t index, stream.ReadIndex(array, facts.first_outside));
  return Invalid("{}[{}] is {}, out of range for {} {} counted from 0", axis.field,
                 facts.first_outside, index, axis.extent, axis.unit);
}

absl::StatusOr<Csr> Take(const Csr& a, bool columns, const DeviceArray& array,
                         const IndexedAxis& axis, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const Indices indices, array.dtype() == DType::kBool
                                                      ? CheckIndices(array, axis, stream)
                                                      : Unchecked(array, axis));
  absl::StatusOr<Csr> part = (columns ? TakeColumns : TakeRows)(a, indices, stream);
  if (!absl::IsOutOfRange(part.status())) return part;
  SPARSED_RETURN_IF_ERROR(CheckIndices(array, axis, stream).status());  // It says which one is.
  return part;
}

absl::StatusOr<DeviceArray> Gather(const DeviceArray& x, const AxisSplit& axis,
                                   const Indices& indices, const Indices* columns, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result,
                           stream.Allocate(x.dtype(), axis.outer * indices.count * axis.inner));
  SPARSED_RETURN_IF_ERROR(
      SPARSED_DISPATCH(stream, Gather(x, axis, indices, columns, result, stream)));
  return result;
}

absl::StatusOr<DeviceArray> Scatter(const DeviceArray& values, int64_t width,
                                    const Indices& indices, Stream& stream) {
  const DType dtype = values.dtype();
  if (indices.extent * width == 0) return DeviceArray(dtype, 0, nullptr);
  const DType wide = IsReal(dtype) ? dtype : IsFloatingPoint(dtype) ? DType::kF64 : DType::kI64;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray addends, Cast(values, wide, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray sums, stream.Allocate(wide, indices.extent * width));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, Scatter(addends, width, indices, sums, stream)));
  return Cast(sums, dtype, stream);
}

absl::StatusOr<DeviceArray> Concatenate(std::span<const DeviceArray> parts, int64_t rows,
                                        Stream& stream) {
  int64_t size = 0;
  for (const DeviceArray& part : parts) size += part.size();
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(parts[0].dtype(), size));
  int64_t first = 0;
  for (const DeviceArray& part : parts) {
    if (part.empty()) continue;
    SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(
        stream, CopyColumns(part, part.size() / rows, first, size / rows, result, stream)));
    first += part.size() / rows;
  }
  return result;
}

}  // namespace sparsed
