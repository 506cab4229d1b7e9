// When a right-hand side has converged, under any method. This runs on the device.
//
// The measure of progress is the misfit: the larger of ||r|| / ||b|| and ||W r|| / ||W b||, where W
// divides each row by its scale. The first alone would see only the heaviest rows, such as those
// that set boundary values by a penalty.
#pragma once

#include <cmath>

#include "kernels/core/host_device.h"
#include "kernels/solvers/solver.h"

namespace sparsed {

// What a check of the true residual is given.
struct CheckedNorms {
  double residual;  // ||b - A x||
  double weighted;  // ||W (b - A x)||
  double x;
  double from_best;  // The distance of x from the saved iterate.
};

struct Convergence {
  // A cycle that leaves more than this share of the true misfit has met the type's precision.
  static constexpr double kMinProgress = 0.9;
  // No x whose relative residual is larger counts as converged for having settled.
  static constexpr double kMaxSettledResidual = 0.1;

  // Given the norms of b, of W b, and of b on the rows of A that are empty.
  SPARSED_HOST_DEVICE void SetTarget(const SolverOptions& options, double plain, double scaled,
                                     double on_empty_rows) {
    may_settle = options.may_settle;
    b_norm = plain;
    b_weighted = scaled;
    target = fmax(options.relative_tolerance * b_norm, options.absolute_tolerance);
    loads_empty_row = on_empty_rows > target;
  }

  // The factor by which both norms of the residual must fall.
  SPARSED_HOST_DEVICE double tolerance() const { return b_norm == 0 ? 0 : target / b_norm; }

  SPARSED_HOST_DEVICE bool MeetsTarget(const CheckedNorms& norms) const {
    return norms.residual <= target && !(norms.weighted > tolerance() * b_weighted) &&
           std::isfinite(b_norm);
  }

  SPARSED_HOST_DEVICE double MisfitOf(const CheckedNorms& norms) const {
    if (!std::isfinite(norms.residual)) return INFINITY;
    return fmin(fmax(norms.residual / b_norm, norms.weighted / b_weighted), 1e300);
  }

  // After a cycle that has solved for the error of x, as in iterative refinement, and gained
  // nothing. If that error is small, only the rounding of x keeps the residual up.
  SPARSED_HOST_DEVICE bool HasSettled(const CheckedNorms& norms, double root_epsilon) const {
    if (norms.residual <= target) return norms.from_best <= root_epsilon * norms.x;
    return may_settle && norms.from_best <= tolerance() * norms.x &&
           norms.residual <= kMaxSettledResidual * b_norm;
  }

  // A power of two to divide the residual by, so that the iteration's vectors are of middling size
  // whatever the sizes of A and b. A preconditioned residual is about W r, and the scale then lies
  // between the two.
  SPARSED_HOST_DEVICE double ResidualScale(bool preconditioned, double root_epsilon) const {
    const double shift = preconditioned ? std::trunc((logb(weighted) - logb(residual)) / 2) : 0;
    const double max_shift = root_epsilon < 1e-6 ? 400 : 50;
    const double exponent = logb(residual) + fmin(fmax(shift, -max_shift), max_shift);
    return std::ldexp(1.0, static_cast<int>(fmin(fmax(exponent, -1000.0), 1000.0)));
  }

  ColumnOutcome OutcomeOf(SolveStatus status, int64_t iterations, bool began) const {
    return {.status = status,
            .iterations = iterations,
            .b_norm = b_norm,
            .residual = residual,
            .target = target,
            .weighted_residual = weighted / b_weighted,
            .began = began,
            .loads_empty_row = loads_empty_row};
  }

  bool may_settle = false;
  bool loads_empty_row = false;  // b exceeds the target on the rows of A that are empty.
  double b_norm = 0;
  double b_weighted = 0;
  double target = 0;
  // The true ones, at the last check.
  double residual = 0;
  double weighted = 0;
  double misfit = 0;
};

}  // namespace sparsed
