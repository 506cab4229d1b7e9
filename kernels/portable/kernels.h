// Declares the portable kernels for both backends.
#pragma once

#include <span>

#include "kernels/core/bsr.h"
#include "kernels/core/device.h"
#include "kernels/core/elementwise.h"
#include "kernels/core/linear_operator.h"

namespace sparsed::cpu {
#include "kernels/portable/kernels.inc"
}  // namespace sparsed::cpu

namespace sparsed::cuda {
#include "kernels/portable/kernels.inc"
}  // namespace sparsed::cuda
