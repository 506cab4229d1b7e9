// Conjugate gradient, a short stretch at a time. kernels/solvers/cg/state.h has its rules.
#pragma once

#include <memory>
#include <vector>

#include "kernels/solvers/cg/group.h"

namespace sparsed {

// kernels/solvers/linear_system.h makes the subdomains.
struct CgSystem {
  std::shared_ptr<const LinearOperator> a;  // Symmetric.
  Preconditioner preconditioner;
  // If this fits, the iterations read the matrix's `values` themselves, and only checks use `a`.
  OnChipPlan on_chip;
  DeviceArray values;
};

// Of the right-hand sides that have stopped.
struct CgSummary {
  int64_t finished = 0;
  int64_t iterations = 0;  // The most, as the next two are the largest.
  double residual = 0;
  double relative_residual = 0;
  int64_t failures = 0;
  int64_t first_failure = 0;
  CgState failed;  // The first failure's last state.
};

// How the solve is cut into calls of Advance, and on which streams they run, changes no bit.
class CgSolver {
 public:
  // `b` is row-major with `columns` right-hand sides, and `guess` is like it, or empty for zeros.
  // They have the matrix's type, or f64.
  // Takes five vectors of scratch for each column that is worked on at once, one of them in f64.
  static absl::StatusOr<CgSolver> Start(CgSystem system, DeviceArray b, DeviceArray guess,
                                        int64_t columns, const CgOptions& options, Stream& stream);

  // Works for about a millisecond, and at least one iteration or check, and waits for the stream.
  // After a failure the solver can only be dropped.
  absl::Status Advance(Stream& stream, int most_iterations = INT32_MAX);

  bool done() const { return summary_.finished == group_.columns.stride; }
  const CgSummary& summary() const { return summary_; }
  const Preconditioner& preconditioner() const { return group_.preconditioner; }
  // Once it is done. The history then has summary().iterations + 1 rows.
  const CgOutputs& outputs() const { return group_.outputs; }
  // The right-hand sides that have stopped. The summary has them only once their whole group has.
  int64_t stopped() const;
  // The running right-hand side that is furthest from its target, or null if none has begun.
  const CgState* slowest() const;
  // A short name for the algorithm, for people.
  const char* name() const;

 private:
  CgSolver(CgSystem system, const CgOptions& options)
      : system_(std::move(system)), options_(options) {}

  absl::Status BeginGroup(Stream& stream);
  absl::Status Check(Stream& stream) const;
  absl::Status Iterate(int most_iterations, Stream& stream);
  // How many iterations to queue, if the group's columns have had up to `so_far`.
  int64_t StretchAfter(int64_t so_far, Backend backend) const;
  absl::Status ResizeHistory(int64_t rows, Stream& stream);
  absl::Status EndGroup(Stream& stream);

  CgSystem system_;
  CgOptions options_;
  CgGroup group_;
  std::vector<CgState> states_;  // The group's, as last read. Empty between groups.
  CgSummary summary_;
};

}  // namespace sparsed
