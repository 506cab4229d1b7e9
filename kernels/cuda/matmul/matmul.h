#pragma once

#include "kernels/core/device.h"
#include "kernels/core/matmul_operands.h"

namespace sparsed::cuda {

// The operands are checked, and the result is not empty.
absl::Status Matmul(const MatmulOperands& operands, Stream& stream);

// Queues result = scale * C for each matrix. With a scale of zero, C is not read.
absl::Status SpreadAddend(const MatmulOperands& operands, double scale, Stream& stream);

}  // namespace sparsed::cuda
