// Runs any Solver as a step: a stretch in each slice, with progress between them and a report at
// the end.
#pragma once

#include <memory>

#include "kernels/solvers/solver.h"
#include "server/plan/operation.h"

namespace sparsed {

// The outputs of a solve step, in order.
enum SolveOutput { kSolution, kStatus, kIterations, kResidual, kHistory };

// What the report needs to know beside the solver's own summary.
struct SolveSubject {
  int64_t columns() const { return b.shape.size() == 2 ? b.shape[1] : 1; }
  // `front`, and then the number of right-hand sides unless b is a vector.
  Shape ForEachColumn(Shape front = {}) const {
    front.insert(front.end(), b.shape.begin() + 1, b.shape.end());
    return front;
  }

  Argument a;
  Argument b;
  bool has_guess = false;
  int64_t empty_row = -1;  // The first of `a`, or -1.
  // Why the preconditioner cannot be used, in words. Empty if it can.
  std::string preconditioner_failure;
  const char* algorithm = nullptr;  // In place of the solver's name.
};

// Advances the solver once. Then sets the step's outputs and result, or its `resume` and progress.
absl::Status DriveSolver(const std::shared_ptr<Solver>& solver, const SolveSubject& subject,
                         StepContext& step);

}  // namespace sparsed
