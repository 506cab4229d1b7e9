// The block-sparse products on the host.
#pragma once

#include <memory>

#include "kernels/blocksparse/plan.h"

namespace sparsed::cpu {

// `transposed` is the transpose of the pattern's blocks.
std::unique_ptr<BlockSparsePlan> PlanBlockSparse(const BsrPattern& pattern,
                                                 const Assembly& transposed);

}  // namespace sparsed::cpu
