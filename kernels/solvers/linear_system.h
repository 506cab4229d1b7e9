// What is worked out about a square sparse matrix before it is solved with.
#pragma once

#include <memory>
#include <optional>

#include "kernels/solvers/cg/group.h"
#include "kernels/sparse/csr.h"
#include "kernels/spmv/plan.h"

namespace sparsed {

// `plan` is for the pattern of `a`.
std::shared_ptr<const LinearOperator> OperatorOf(Csr a, std::shared_ptr<const SpmvPlan> plan);

// The rest wait for the stream, so any stream may use what they return.

// The first entry that differs from its mirror image by more than rounding: 256 epsilons of the
// larger of the two, or of sqrt(|a_ii * a_jj|). NaN and infinity differ from nothing.
absl::StatusOr<std::optional<Asymmetry>> FindAsymmetry(const Csr& a, Stream& stream);

// `block_size` is from 0 to Preconditioner::kLargestBlock. A block that fails is no error.
absl::StatusOr<Preconditioner> InvertDiagonalBlocks(const Csr& a, int block_size, Stream& stream);

// For values of this type, and a preconditioner with this block size. Nothing fits on the CPU.
absl::StatusOr<OnChipPlan> PlanOnChip(const CsrPattern& pattern, DType dtype, int block_size,
                                      Stream& stream);

}  // namespace sparsed
