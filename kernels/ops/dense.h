// Operations on dense arrays. Each allocates its result, queues its work on `stream`, and gives the
// same bits for the same inputs. Only Gather waits. Arrays hold f16, bf16, f32, f64 or i32.
#pragma once

#include <span>

#include "kernels/core/device.h"
#include "kernels/core/elementwise.h"

namespace sparsed {

// `array`, which has `shape`, as an operand that repeats along the axes that it lacks.
MapOperand Broadcast(DeviceArray array, const Shape& shape);

// Applies `function` to ArityOf(function) operands, whose arrays have the type `dtype`.
absl::StatusOr<DeviceArray> Map(Function function, std::span<const MapOperand> operands,
                                DType dtype, const Shape& shape, Stream& stream);

// Swaps the last two axes.
absl::StatusOr<DeviceArray> Transpose(const DeviceArray& x, const Shape& shape, Stream& stream);

// Shares `x` if it has that type already. i32 rounds toward zero, saturates, and takes NaN as 0.
absl::StatusOr<DeviceArray> Cast(const DeviceArray& x, DType dtype, Stream& stream);

// The rows of `x`, which has `shape`, that the i32 `indices` name. Refuses an index out of range.
absl::StatusOr<DeviceArray> Gather(const DeviceArray& x, const Shape& shape,
                                   const DeviceArray& indices, Stream& stream);

// One element, from all of `x`. Only kDot reads `y`, which has the size and type of `x`.
absl::StatusOr<DeviceArray> Reduce(Reduction reduction, const DeviceArray& x, const DeviceArray& y,
                                   Stream& stream);

absl::StatusOr<DeviceArray> SumAlong(const DeviceArray& x, const ReducedAxis& axis, Stream& stream);

}  // namespace sparsed
