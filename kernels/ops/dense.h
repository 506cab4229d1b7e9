// Operations on dense arrays. Each allocates its result, queues its work on `stream`, and gives the
// same bits for the same inputs. None waits unless it says so.
#pragma once

#include <span>

#include "kernels/dense/elementwise.h"
#include "kernels/runtime/device.h"
#include "kernels/sparse/reduce.h"

namespace sparsed {

// `array`, which has `shape`, as an operand that repeats along the axes that it lacks.
MapOperand Broadcast(DeviceArray array, const Shape& shape);

// Applies `function` in the type `dtype`, which its signature takes. Each operand's array has that
// type or bool. With `bool_result`, gives whether each element of the result is not zero.
absl::StatusOr<DeviceArray> Map(Function function, std::span<const MapOperand> operands,
                                DType dtype, const Shape& shape, Stream& stream,
                                bool bool_result = false);
// The same, into a `result` of that shape, which is of `dtype` or bool.
absl::Status MapInto(const DeviceArray& result, Function function,
                     std::span<const MapOperand> operands, DType dtype, const Shape& shape,
                     Stream& stream);

// Swaps the last two axes.
absl::StatusOr<DeviceArray> Transpose(const DeviceArray& x, const Shape& shape, Stream& stream);

// Shares `x` if it has that type already. sparsed.v1.Cast has the rules.
absl::StatusOr<DeviceArray> Cast(const DeviceArray& x, DType dtype, Stream& stream);

// One element, from all of a floating-point `x`. Only kDot reads `y`, which has the size and type
// of `x`.
absl::StatusOr<DeviceArray> Reduce(Reduction reduction, const DeviceArray& x, const DeviceArray& y,
                                   Stream& stream);

// A floating-point `x` gives its own type. Integers and bool give `dtype`, i32 or i64; if a sum
// could pass that, this waits, and refuses one that does.
absl::StatusOr<DeviceArray> SumAlong(const DeviceArray& x, const AxisSplit& axis, DType dtype,
                                     Stream& stream);
// Whether a sum of `length` elements of the type `from` could pass the range of the type `to`.
bool SumMayOverflow(DType from, int64_t length, DType to);

// The sums of a floating-point `x`, divided by `divisor` before they are rounded.
absl::StatusOr<DeviceArray> MeanAlong(const DeviceArray& x, const AxisSplit& axis, double divisor,
                                      Stream& stream);

// The first largest or smallest element along an axis that is not empty. NaN beats any number.
absl::StatusOr<Picked> ExtremesAlong(const DeviceArray& x, const AxisSplit& axis, bool smallest,
                                     Stream& stream);

}  // namespace sparsed
