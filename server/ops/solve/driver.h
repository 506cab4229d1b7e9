// Runs any Solver as a step: a stretch in each slice, with progress between them and a report at
// the end.
#pragma once

#include "server/ops/solve/request.h"

namespace sparsed {

// What a failure's message needs to know beside the solver's own summary.
struct SolveFindings {
  int64_t empty_row = -1;  // The first of A, or -1.
  // Why the preconditioner cannot be used, in words. Empty if it can.
  std::string preconditioner_failure;
  bool spared_multigrid = false;  // Whether `auto` left it untried, for the iteration limit's sake.
};

enum class SolveState { kRunning, kAbandoned, kDone };

// Advances the solver once, and sets the step's progress, or at the end its outputs and result.
// Sets neither if `abandons` is true of the right-hand sides that have stopped.
absl::StatusOr<SolveState> DriveSolver(Solver& solver, const SolveRequest& request,
                                       const SolveFindings& findings,
                                       absl::FunctionRef<bool(const SolverSummary&)> abandons,
                                       StepContext& step);

}  // namespace sparsed
