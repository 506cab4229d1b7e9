// A solve step, checked and with its defaults filled in.
#pragma once

#include "kernels/solvers/solver.h"
#include "server/plan/operation.h"

namespace sparsed {

// The outputs of a solve step, in order.
enum SolveOutput { kSolution, kStatus, kIterations, kResidual, kHistory };

struct SolveSettings {
  SolverOptions options;
  bool limits_iterations = false;  // Whether options.max_iterations is the user's.
  v1::SolveMethod method = v1::SOLVE_METHOD_AUTO;
  int restart = 0;  // Of GMRES.
  v1::Preconditioner preconditioner = v1::PRECONDITIONER_AUTO;
  int block_size = 0;  // Of block Jacobi.
  bool vendor = false;
};

struct SolveRequest : SolveSettings {
  int64_t columns() const { return b.shape.size() == 2 ? b.shape[1] : 1; }
  // `front`, and then the number of right-hand sides unless b is a vector.
  Shape ForEachColumn(Shape front = {}) const {
    front.insert(front.end(), b.shape.begin() + 1, b.shape.end());
    return front;
  }

  Argument a;
  Argument b;
  // These have no slot unless they were given.
  Argument guess, coordinates, near_nullspace, reuse, approximate_inverse;
};

}  // namespace sparsed
