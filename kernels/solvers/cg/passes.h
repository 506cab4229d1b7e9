// The passes of conjugate gradient over a group's vectors. Each is queued on `stream`, and leaves
// alone the columns that are in another phase. None waits, except for a costly preconditioner.
#pragma once

#include "kernels/runtime/dispatch.h"
#include "kernels/solvers/cg/group.h"

namespace sparsed {

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

// Sets x to the guess, and every column's state to its first check.
absl::Status StartCg(const CgGroup& group, const SolverOptions& options, Stream& stream);

// Gives each x that is due for a check the mean of its guess, if the group centers.
absl::Status CenterCg(const CgGroup& group, Stream& stream);

// Judges `true_residual`, and starts a new cycle from it or writes the column's outputs.
absl::Status CheckCg(const CgGroup& group, Stream& stream);

// The rest of an iteration after q = A p. `terms` is what LinearOperator::Apply returned. False
// if every column is known to have ended its cycle.
absl::StatusOr<bool> IterateCg(const CgGroup& group, const DeviceArray& terms, Stream& stream);

)
// clang-format on

}  // namespace sparsed
