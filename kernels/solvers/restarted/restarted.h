// The methods that run as cycles between checks of the true residual. state.h has their rules.
#pragma once

#include <memory>

#include "kernels/solvers/linear_system.h"
#include "kernels/solvers/restarted/state.h"

namespace sparsed {

struct RestartedMethod {
  static constexpr int kDefaultRestart = 30;
  static constexpr int kMaxRestart = 256;

  enum Kind {
    kBicgstab,
    kGmres,   // Flexible, so the preconditioner need not be linear.
    kMinres,  // For a symmetric matrix, with a symmetric positive definite preconditioner.
  };

  Kind kind = kGmres;
  int restart = kDefaultRestart;  // The iterations in a cycle of GMRES.
  Singularity singularity = Singularity::kUnknown;
  // Set to look for the best x of moderate size, once a factorisation has failed on a singular A.
  bool salvages = false;
};

// `b` is row-major with `columns` right-hand sides, and `guess` is like it, or empty for zeros.
// They have the matrix's type, or f64.
absl::StatusOr<std::unique_ptr<Solver>> StartRestarted(const RestartedMethod& method,
                                                       LinearSystem system, DeviceArray b,
                                                       DeviceArray guess, int64_t columns,
                                                       const SolverOptions& options,
                                                       Stream& stream);

}  // namespace sparsed
