// Conjugate gradient, for symmetric definite systems. state.h has its rules.
#pragma once

#include <memory>

#include "kernels/solvers/cg/on_chip_plan.h"
#include "kernels/solvers/linear_system.h"
#include "kernels/solvers/solver.h"

namespace sparsed {

// The preconditioner is symmetric and definite too, with the sign of A.
struct CgSystem : LinearSystem {
  // The iterations read the matrix's `values` themselves, and only checks use `a`, if this fits,
  // there is no communicator, and the preconditioner is the BlockJacobi that it was planned for, or
  // none.
  OnChipPlan on_chip;
  DeviceArray values;
  bool negative = false;  // Whether A is negative definite, and not positive.
};

// `b` is row-major with `columns` right-hand sides, and `guess` is like it, or empty for zeros.
// They have the matrix's type, or f64. Takes five vectors of scratch for each column that is worked
// on at once, one of them in f64.
absl::StatusOr<std::unique_ptr<Solver>> StartConjugateGradient(CgSystem system, DeviceArray b,
                                                               DeviceArray guess, int64_t columns,
                                                               const SolverOptions& options,
                                                               Stream& stream);

}  // namespace sparsed
