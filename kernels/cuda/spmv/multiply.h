#pragma once

#include "kernels/core/spmv_plan.h"
#include "kernels/cuda/spmv/tiling.h"

namespace sparsed::cuda {

// Queues the product. `tiling` is that of `pattern`, and the result is not empty.
absl::Status MultiplyTiles(const CsrPattern& pattern, const Tiling& tiling,
                           const SpmvOperands& operands, Stream& stream);

}  // namespace sparsed::cuda
