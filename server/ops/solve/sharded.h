#pragma once

#include "server/ops/solve/request.h"

namespace sparsed {

// As RunSolve, for a sharded A. It is the `run` of a GroupKernel.
absl::Status RunShardedSolve(const SolveRequest& request, StepContext& step);

}  // namespace sparsed
