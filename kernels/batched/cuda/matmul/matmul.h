#pragma once

#include "kernels/batched/matmul_operands.h"
#include "kernels/runtime/device.h"

namespace sparsed::cuda {

// The operands are checked and pass IsSmallProduct, and the result is not empty.
absl::Status Matmul(const MatmulOperands& operands, Stream& stream);

// Queues result = scale * C for each matrix. With a scale of zero, C is not read.
absl::Status SpreadAddend(const MatmulOperands& operands, double scale, Stream& stream);

}  // namespace sparsed::cuda
