#include "server/ops/solve/report.h"

#include <cmath>

#include "proto/cpp/enum_words.h"

namespace sparsed {
namespace {

// The kernels write these numbers into the output "status".
static_assert(static_cast<int>(SolveStatus::kConverged) == v1::SOLVE_STATUS_CONVERGED &&
              static_cast<int>(SolveStatus::kIterationLimit) == v1::SOLVE_STATUS_ITERATION_LIMIT &&
              static_cast<int>(SolveStatus::kStagnated) == v1::SOLVE_STATUS_STAGNATED &&
              static_cast<int>(SolveStatus::kNotPositiveDefinite) ==
                  v1::SOLVE_STATUS_NOT_POSITIVE_DEFINITE &&
              static_cast<int>(SolveStatus::kNotFinite) == v1::SOLVE_STATUS_NOT_FINITE &&
              static_cast<int>(SolveStatus::kSingular) == v1::SOLVE_STATUS_SINGULAR &&
              static_cast<int>(SolveStatus::kBreakdown) == v1::SolveStatus_MAX);

std::string Shortfall(const ColumnOutcome& column) {
  const bool hidden = column.residual <= column.target;
  return fmt::format("with a relative residual of {:.3g}{} where {:.3g} was asked for",
                     hidden ? column.weighted_residual : column.residual / column.b_norm,
                     hidden ? " once each row is divided by its scale," : "",
                     column.target / column.b_norm);
}

std::string ExplainSingular(const ColumnOutcome& column, const SolveRequest& request,
                            const SolveFindings& findings) {
  const std::string a = request.a.label();
  const std::string b = request.b.label();
  if (column.loads_empty_row) {
    return fmt::format(
        "{} is singular: {} must be zero in the rows of {} that are empty, of which {} is the "
        "first",
        a, b, a, findings.empty_row);
  }
  if (column.b_mean != 0) {
    return fmt::format(
        "{} is singular, since its rows sum to zero, and {} is not in its range: its mean is "
        "{:.3g}, not 0. x solves for {} less that mean, {}",
        a, b, column.b_mean, b, Shortfall(column));
  }
  if (findings.singularity == Singularity::kExact && column.residual <= column.target) {
    return a + " is singular. x meets the tolerance, but is one of many solutions";
  }
  const char* how = findings.singularity == Singularity::kExact ? ""
                    : findings.singularity == Singularity::kToWorkingPrecision
                        ? " to working precision"
                        : ", or too nearly so for this method and preconditioner";
  return fmt::format("{} is singular{}. x is the best that was found, {}", a, how,
                     Shortfall(column));
}

std::string Explain(const ColumnOutcome& column, v1::SolveMethod method,
                    const SolveRequest& request, const SolveFindings& findings) {
  const std::string a = request.a.label();
  const std::string b = request.b.label();
  if (column.status == SolveStatus::kNotFinite) {
    if (!std::isfinite(column.b_norm)) return b + " is not finite, or its norm overflows";
    if (!column.began) {
      return a + (request.guess.slot != kNoSlot ? " or the initial guess" : "") + " is not finite";
    }
    return fmt::format("the numbers overflowed after {} iterations", column.iterations);
  }
  if (column.status == SolveStatus::kSingular) return ExplainSingular(column, request, findings);
  if (column.status == SolveStatus::kNotPositiveDefinite) {
    return fmt::format(
        "{} is not definite, as iteration {} shows, and needs the method minres or direct. If it "
        "is "
        "singular, {} is not in its range. x is the best iterate, {}",
        a, column.iterations + 1, b, Shortfall(column));
  }
  if (column.status == SolveStatus::kBreakdown) {
    return fmt::format("{} broke down or stalled after {} iterations. x is the best iterate, {}{}",
                       WordFor(method), column.iterations, Shortfall(column),
                       method == v1::SOLVE_METHOD_DIRECT || request.a.sharded
                           ? ""
                           : ". The method direct may do better");
  }
  if (column.status == SolveStatus::kIterationLimit) {
    return fmt::format(
        "it reached the limit of {} iterations {}{}", column.iterations, Shortfall(column),
        findings.spared_multigrid ? ". The preconditioner amg may need far fewer" : "");
  }
  return fmt::format("it stagnated at the precision of {} after {} iterations, {}",
                     DTypeName(request.b.dtype), column.iterations, Shortfall(column));
}

}  // namespace

bool IsBetter(const SolverSummary& later, const FinishedSolve& earlier) {
  const SolverSummary& before = earlier.summary;
  if (later.failures != before.failures) return later.failures < before.failures;
  // The later one has more to say about the cause. And a nearly singular factor's x may have
  // drifted along the null space, so it must be far better to stay.
  const bool suspect = earlier.about.method() == v1::SOLVE_METHOD_DIRECT &&
                       before.failed.status == SolveStatus::kSingular;
  return !(later.relative_residual > (suspect ? 8 : 2) * before.relative_residual);
}

std::string WhyItStopped(std::string_view attempt, const SolverSummary& summary) {
  if (summary.broke_down > 0) return fmt::format("{} broke down", attempt);
  return fmt::format("{} had not converged after {} iterations", attempt, summary.iterations);
}

v1::SolveProgress ToMessage(const SolverProgress& progress, int64_t columns) {
  v1::SolveProgress message;
  message.set_finished(progress.stopped);
  message.set_right_hand_sides(columns);
  message.set_iterations(progress.iterations);
  message.set_relative_residual(progress.relative_residual);
  message.set_target(progress.tolerance);
  return message;
}

void Report(const FinishedSolve& solve, const SolveRequest& request, const SolveFindings& findings,
            StepContext& step) {
  const auto& [outputs, summary, about, algorithm] = solve;
  step.outputs[kSolution] = Value(request.b.shape, outputs.x);
  step.outputs[kStatus] = Value(request.ForEachColumn(), outputs.status);
  step.outputs[kIterations] = Value(request.ForEachColumn(), outputs.iterations);
  step.outputs[kResidual] = Value(request.ForEachColumn(), outputs.residual);
  step.outputs[kHistory] = Value(request.ForEachColumn({summary.iterations + 1}), outputs.history);
  step.algorithm = about.method() == v1::SOLVE_METHOD_DIRECT                 ? "direct"
                   : about.method() == v1::SOLVE_METHOD_CG && request.vendor ? "cg-cusparse"
                                                                             : algorithm;

  v1::StepResult& result = step.result.emplace();
  v1::SolveOutcome& outcome = *result.mutable_solve() = about;
  outcome.set_status(summary.failures == 0 ? v1::SOLVE_STATUS_CONVERGED
                                           : static_cast<v1::SolveStatus>(summary.failed.status));
  outcome.set_iterations(summary.iterations);
  outcome.set_residual(summary.residual);
  outcome.set_relative_residual(summary.relative_residual);
  outcome.set_failures(summary.failures);
  outcome.set_first_failure(summary.first_failure);
  if (summary.failures == 0) return;
  const std::string why = Explain(summary.failed, about.method(), request, findings);
  result.set_failure(
      request.columns() == 1
          ? "did not converge: " + why
          : fmt::format("{} of {} right-hand sides did not converge; the first is column {}: {}",
                        summary.failures, request.columns(), summary.first_failure, why));
}

}  // namespace sparsed
