// The kernels on dense arrays. kernels/ops/dense.h has their contracts, and allocates `result`.
#pragma once

#include <span>

#include "kernels/dense/elementwise.h"
#include "kernels/runtime/dispatch.h"

namespace sparsed {

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

absl::Status Map(Function function, std::span<const MapOperand> operands, DType dtype,
                 const Extents& extents, const DeviceArray& result, Stream& stream);
absl::Status Cast(const DeviceArray& x, const DeviceArray& result, Stream& stream);
absl::Status GatherRows(const DeviceArray& x, const DeviceArray& indices, const DeviceArray& result,
                        Stream& stream);
absl::StatusOr<DeviceArray> FindTrue(const DeviceArray& mask, Stream& stream);
absl::Status Reduce(Reduction reduction, const DeviceArray& x, const DeviceArray& y,
                    const ReducedAxis& axis, const DeviceArray& result, Stream& stream);
// Adds to `overflows`, an i64 or empty, the number of sums that do not fit the result's type.
absl::Status SumIntegers(const DeviceArray& x, const ReducedAxis& axis, const DeviceArray& result,
                         const DeviceArray& overflows, Stream& stream);

)
// clang-format on

}  // namespace sparsed
