// The block-sparse products on any card from sm_80 on, in every type, with mma.sync. They multiply
// by nothing outside W's blocks.
#pragma once

#include "kernels/blocksparse/cuda/activations.h"
#include "kernels/blocksparse/plan.h"

namespace sparsed::cuda::mma {

// `blocks` is the block pattern of op(W), with the map to W's blocks.
absl::Status Bsmm(const Assembly& blocks, int block_size, const BsmmOperands& operands,
                  Stream& stream);

// Follows a route that also multiplied by zeros outside W's blocks, where a NaN or an infinity in X
// makes a NaN. If that route set Workspace::needs_repair, computes the outputs that are NaN again,
// and otherwise returns at once. `x` is the operands', aligned, and `overlap` is as in LaunchShape.
absl::Status Repair(const Assembly& blocks, int block_size, const BsmmOperands& operands,
                    const AlignedMatrix& x, bool overlap, Stream& stream);

// The kernel that Bsmm calls for at most kFewSamples samples in f16 or bf16.
absl::Status BsmmOfFewSamples(const Assembly& blocks, int block_size, const BsmmOperands& operands,
                              Stream& stream);

// Leaves the padding to the caller.
absl::Status Sddmm(const BsrPattern& pattern, const SddmmOperands& operands, Stream& stream);

}  // namespace sparsed::cuda::mma
