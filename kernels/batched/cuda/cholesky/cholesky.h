#pragma once

#include "kernels/batched/cholesky_operands.h"
#include "kernels/runtime/device.h"

namespace sparsed::cuda {

// The operands are checked, `a` is not empty, and the order is at most kMaxBlockedOrder.
absl::Status Cholesky(const CholeskyOperands& operands, Stream& stream);

absl::StatusOr<CholeskyFailures> CountFailures(const DeviceArray& info, Stream& stream);

}  // namespace sparsed::cuda
