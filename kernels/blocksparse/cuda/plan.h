// The block-sparse products on a GPU.
#pragma once

#include <memory>

#include "kernels/blocksparse/plan.h"

namespace sparsed::cuda {

// `transposed` is the transpose of the pattern's blocks. Waits for the stream.
absl::StatusOr<std::unique_ptr<BlockSparsePlan>> PlanBlockSparse(const BsrPattern& pattern,
                                                                 const Assembly& transposed,
                                                                 BlockSparsePath path,
                                                                 Stream& stream);

}  // namespace sparsed::cuda
