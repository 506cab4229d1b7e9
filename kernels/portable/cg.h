// Declares the passes of conjugate gradient for both backends.
#pragma once

#include "kernels/core/cg_group.h"

namespace sparsed::cpu {
#include "kernels/portable/cg.inc"
}  // namespace sparsed::cpu

namespace sparsed::cuda {
#include "kernels/portable/cg.inc"
}  // namespace sparsed::cuda
