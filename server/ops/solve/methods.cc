#include "server/ops/solve/methods.h"

#include "kernels/solvers/cg/cg.h"
#include "kernels/solvers/preconditioners/block_jacobi.h"
#include "kernels/solvers/restarted/restarted.h"
#include "server/values/sharded_matrix.h"

namespace sparsed {
namespace {

// Iterative refinement is GMRES with the factor as its preconditioner, which also converges where
// the factor is too inexact for the plain kind.
constexpr int kRefinementRestart = 3;

bool IsSymmetric(v1::SolveMethod method) {
  return method == v1::SOLVE_METHOD_CG || method == v1::SOLVE_METHOD_MINRES;
}

}  // namespace

absl::StatusOr<OnChipPlan> Methods::PlanFor(int block_size, StepContext& step) const {
  if (request_.vendor || request_.a.sharded) return OnChipPlan();
  const Pattern& pattern = *MatrixOf(step).pattern();
  const DType dtype = request_.b.dtype;
  const auto plan = [&] {
    return Shared(PlanOnChip(pattern.csr(), dtype, block_size, step.stream));
  };
  const int64_t variant = 2 * block_size + (dtype == DType::kF64);
  SPARSED_ASSIGN_OR_RETURN(const auto kept,
                           pattern.analyses().Get<OnChipPlan>(variant, step.claims, plan));
  return *kept;
}

absl::StatusOr<Preconditioning> Methods::Precondition(const Attempt& attempt,
                                                      StepContext& step) const {
  switch (attempt.preconditioner) {
    case v1::PRECONDITIONER_JACOBI: return Jacobi(attempt.method, 1, step);
    case v1::PRECONDITIONER_BLOCK_JACOBI: return Jacobi(attempt.method, request_.block_size, step);
    case v1::PRECONDITIONER_MATRIX: return UsersOwn(attempt.method, step);
    default: return Preconditioning();
  }
}

absl::StatusOr<Preconditioning> Methods::Jacobi(v1::SolveMethod method, int block_size,
                                                StepContext& step) const {
  const Matrix& a = MatrixOf(step);
  const auto of_diagonal = [](const DeviceArray& inverses) {
    return Preconditioning{std::make_shared<BlockJacobi>(BlockJacobi::OfDiagonal(inverses))};
  };
  const bool positive =
      method == v1::SOLVE_METHOD_MINRES || (method == v1::SOLVE_METHOD_CG && facts_->plain);
  if (block_size == 1 && facts_->plain) return of_diagonal(facts_->weights.weights);
  std::shared_ptr<const RowFacts> rows;
  if (block_size == 1 || !positive) {
    SPARSED_ASSIGN_OR_RETURN(rows, RowFactsOf(a, step));
  }
  if (block_size == 1) {
    return of_diagonal(positive ? rows->inverse_magnitudes : rows->inverse_diagonal);
  }
  const auto invert = [&] {
    return Shared(positive ? BlockJacobi::Invert(a.csr(), facts_->weights, block_size, step.stream)
                           : BlockJacobi::InvertAny(a.csr(), rows->inverse_diagonal, block_size,
                                                    step.stream));
  };
  SPARSED_ASSIGN_OR_RETURN(const auto blocks, a.analyses().Get<BlockJacobi>(
                                                  2 * block_size + positive, step.claims, invert));
  const Shard shard = ShardOf(a);
  const int64_t own =
      blocks->failed_row() < 0 ? INT64_MAX : shard.first_row() + blocks->failed_row();
  SPARSED_ASSIGN_OR_RETURN(const std::vector<int64_t> all, FromEveryRank(shard.ranks(), own));
  const int64_t failed_row = std::ranges::min(all);
  if (failed_row == INT64_MAX) return Preconditioning{blocks};
  // A solve reports NaN and infinity itself.
  SPARSED_ASSIGN_OR_RETURN(rows, RowFactsOf(a, step));
  if (!rows->finite) return Preconditioning();
  return Preconditioning{
      .objection = fmt::format("the diagonal block of {} from row {} is not positive definite",
                               request_.a.label(), failed_row)};
}

absl::StatusOr<Preconditioning> Methods::UsersOwn(v1::SolveMethod method, StepContext& step) const {
  const Argument& given = request_.approximate_inverse;
  const Matrix& m = *step[given.slot].matrix();
  if (IsSymmetric(method)) {
    SPARSED_ASSIGN_OR_RETURN(const auto facts, FactsOf(m, step));
    if (!facts->symmetric() || facts->asymmetric_identity_rows) {
      return Preconditioning{.objection = given.label() + " is not symmetric"};
    }
    if (!facts->plain && (method == v1::SOLVE_METHOD_MINRES || facts_->sign > 0)) {
      return Preconditioning{.objection = given.label() + " is not positive definite"};
    }
  }
  SPARSED_ASSIGN_OR_RETURN(auto plan,
                           m.pattern()->Plan(/*vendor=*/false, step.stream, step.claims));
  return Preconditioning{OperatorOf(m.csr(), std::move(plan))};
}

absl::StatusOr<std::shared_ptr<const LinearOperator>> Methods::Extend(
    std::shared_ptr<const LinearOperator> multigrid, const Attempt& attempt,
    StepContext& step) const {
  if (facts_->plain) return multigrid;
  SPARSED_ASSIGN_OR_RETURN(const auto rows, RowFactsOf(MatrixOf(step), step));
  return WithJacobiOnOtherRows(std::move(multigrid), *rows,
                               /*positive=*/attempt.method == v1::SOLVE_METHOD_MINRES);
}

absl::StatusOr<std::unique_ptr<Solver>> Methods::StartSolver(const Attempt& attempt, Start start,
                                                             StepContext& step) const {
  const Matrix& a = MatrixOf(step);
  const DeviceArray& b = step[request_.b.slot].values();
  SolverOptions options = request_.options;
  options.max_iterations = start.max_iterations;
  SPARSED_ASSIGN_OR_RETURN(auto plan, PlanOf(a, request_.vendor, step.stream, step.claims));
  const Shard shard = ShardOf(a);
  LinearSystem system{OperatorOf(shard, std::move(plan)), std::move(start.preconditioner),
                      facts_->weights};
  if (Ranks* ranks = shard.ranks()) {
    system.communicator = ranks->shared_from_this();
    system.mean_shard = {request_.a.shape[0] / ranks->size(), request_.a.bytes() / ranks->size()};
  }
  const bool is_cg = attempt.method == v1::SOLVE_METHOD_CG;
  if (!is_cg || !facts_->plain) {
    SPARSED_ASSIGN_OR_RETURN(const auto rows, RowFactsOf(a, step));
    if (!is_cg) system.weights = rows->weights;
    if (IsSymmetric(attempt.method) && facts_->identity_rows > 0) {
      SPARSED_ASSIGN_OR_RETURN(start.guess,
                               MeetIdentityRows(a.csr(), *rows, b, start.guess, step.stream));
    }
  }
  if (is_cg) {
    CgSystem cg{std::move(system), {}, a.values(), facts_->sign < 0};
    const auto* blocks = dynamic_cast<const BlockJacobi*>(cg.preconditioner.get());
    if (blocks != nullptr || cg.preconditioner == nullptr) {
      SPARSED_ASSIGN_OR_RETURN(cg.on_chip,
                               PlanFor(blocks == nullptr ? 0 : blocks->block_size(), step));
    }
    return StartConjugateGradient(std::move(cg), b, std::move(start.guess), request_.columns(),
                                  options, step.stream);
  }
  const RestartedMethod method{
      .kind = attempt.method == v1::SOLVE_METHOD_MINRES     ? RestartedMethod::kMinres
              : attempt.method == v1::SOLVE_METHOD_BICGSTAB ? RestartedMethod::kBicgstab
                                                            : RestartedMethod::kGmres,
      .restart = attempt.is_direct() ? kRefinementRestart : request_.restart,
      .singularity = start.singularity,
      .salvages = start.singularity != Singularity::kUnknown && !attempt.is_direct()};
  return StartRestarted(method, std::move(system), b, std::move(start.guess), request_.columns(),
                        options, step.stream);
}

}  // namespace sparsed
