// One run of a solve step: the matrix's analyses, and then preconditioners in turn until one gives
// x.
#pragma once

#include "server/ops/solve/request.h"

namespace sparsed {

// As Kernel::run. It sets the step's `resume` until it is done.
absl::Status RunSolve(const SolveRequest& request, StepContext& step);

}  // namespace sparsed
