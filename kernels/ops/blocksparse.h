// Products of a block-sparse weight and dense activations. kernels/ops/bsr.h makes the weight.
#pragma once

#include <memory>

#include "kernels/blocksparse/plan.h"

namespace sparsed {

// Our own kernels for the stream's device. One plan serves W, its transpose and its gradient. Waits
// for the stream, so any stream may use the plan. FAILED_PRECONDITION if the card lacks `path`.
absl::StatusOr<std::unique_ptr<BlockSparsePlan>> PlanBlockSparse(
    const BsrPattern& pattern, Stream& stream, BlockSparsePath path = BlockSparsePath::kAuto);

// cuSPARSE's Blocked-ELL product and BSR SDDMM, for comparison. Its bits may change from run to
// run, and its calls cannot be recorded. Fails with FAILED_PRECONDITION on the CPU backend. A
// product that cuSPARSE has no call for is UNIMPLEMENTED.
absl::StatusOr<std::unique_ptr<BlockSparsePlan>> PlanVendorBlockSparse(const BsrPattern& pattern,
                                                                       Stream& stream);

}  // namespace sparsed
