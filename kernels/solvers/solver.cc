#include "kernels/solvers/solver.h"

#include <algorithm>
#include <cmath>

#include "kernels/core/text.h"

namespace sparsed {
namespace {

// NaN if either is.
double Larger(double a, double b) { return std::isnan(a) || a > b ? a : b; }

}  // namespace

void SolverSummary::Add(const ColumnOutcome& column) {
  iterations = std::max(iterations, column.iterations);
  residual = Larger(residual, column.residual);
  relative_residual =
      Larger(relative_residual, column.residual == 0 ? 0 : column.residual / column.b_norm);
  if (column.status != SolveStatus::kConverged && failures++ == 0) {
    first_failure = finished;
    failed = column;
  }
  ran_out += column.status == SolveStatus::kIterationLimit;
  broke_down += column.began && column.b_mean == 0 &&
                (column.status == SolveStatus::kNotPositiveDefinite ||
                 column.status == SolveStatus::kNotFinite);
  ++finished;
}

absl::Status CheckOptions(const SolverOptions& options) {
  for (const auto& [name, tolerance] : {std::pair{"relative", options.relative_tolerance},
                                        std::pair{"absolute", options.absolute_tolerance}}) {
    if (std::isfinite(tolerance) && tolerance >= 0) continue;
    return Invalid("{}_tolerance must be finite and not negative, but is {}", name, tolerance);
  }
  if (options.max_iterations > 0) return absl::OkStatus();
  return Invalid("the iteration limit cannot be {}", options.max_iterations);
}

}  // namespace sparsed
