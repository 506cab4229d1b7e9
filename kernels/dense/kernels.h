// The kernels on dense arrays. kernels/ops/dense.h and take.h have their contracts, and allocate
// `result`.
#pragma once

#include <span>

#include "kernels/dense/elementwise.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/sparse/indices.h"
#include "kernels/sparse/reduce.h"

namespace sparsed {

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

absl::Status Map(Function function, std::span<const MapOperand> operands, DType dtype,
                 const Extents& extents, const DeviceArray& result, Stream& stream);
absl::Status Cast(const DeviceArray& x, const DeviceArray& result, Stream& stream);
// With `columns`, the middle axis stands for two, and the second has the extent of those indices.
absl::Status Gather(const DeviceArray& x, const AxisSplit& axis, const Indices& indices,
                    const Indices* columns, const DeviceArray& result, Stream& stream);
// `values` and `result` are f32, f64 or i64, in rows of `width`.
absl::Status Scatter(const DeviceArray& values, int64_t width, const Indices& indices,
                     const DeviceArray& result, Stream& stream);
// Copies each row of `width` elements to the columns from `first` on, in rows of `result_width`.
absl::Status CopyColumns(const DeviceArray& x, int64_t width, int64_t first, int64_t result_width,
                         const DeviceArray& result, Stream& stream);
absl::StatusOr<DeviceArray> FindTrue(const DeviceArray& mask, Stream& stream);
absl::Status Reduce(Reduction reduction, const DeviceArray& x, const DeviceArray& y,
                    const AxisSplit& axis, const DeviceArray& result, Stream& stream);
absl::Status Mean(const DeviceArray& x, const AxisSplit& axis, double divisor,
                  const DeviceArray& result, Stream& stream);
absl::Status FindExtremes(const DeviceArray& x, const AxisSplit& axis, bool smallest,
                          const Picked& result, Stream& stream);
// Adds to `overflows`, an i64 or empty, the number of sums that do not fit the result's type.
absl::Status SumIntegers(const DeviceArray& x, const AxisSplit& axis, const DeviceArray& result,
                         const DeviceArray& overflows, Stream& stream);

)
// clang-format on

}  // namespace sparsed
