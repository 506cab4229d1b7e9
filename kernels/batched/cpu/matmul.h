#pragma once

#include "kernels/batched/matmul_operands.h"
#include "kernels/runtime/device.h"

namespace sparsed::cpu {

// The operands are checked, and the result is not empty.
absl::Status Matmul(const MatmulOperands& operands, Stream& stream);

}  // namespace sparsed::cpu
