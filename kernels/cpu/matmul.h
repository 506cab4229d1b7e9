#pragma once

#include "kernels/core/device.h"
#include "kernels/core/matmul_operands.h"

namespace sparsed::cpu {

// The operands are checked, and the result is not empty.
absl::Status Matmul(const MatmulOperands& operands, Stream& stream);

}  // namespace sparsed::cpu
