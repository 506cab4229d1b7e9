// Starts the solver of an attempt, with any preconditioner that takes no more than a slice to make.
#pragma once

#include "kernels/solvers/cg/on_chip_plan.h"
#include "server/ops/solve/strategy.h"

namespace sparsed {

struct Preconditioning {
  std::shared_ptr<const LinearOperator> inverse;  // Null for none.
  // Why it does not suit the attempt's method, in words. Empty if it does.
  std::string objection;
};

// Its calls take the context of one step.
class Methods {
 public:
  Methods(const SolveRequest& request, std::shared_ptr<const MatrixFacts> facts)
      : request_(request), facts_(std::move(facts)) {}

  const MatrixFacts& facts() const { return *facts_; }

  // For conjugate gradient with Jacobi's blocks of this size, or with zero none.
  absl::StatusOr<OnChipPlan> PlanFor(int block_size, StepContext& step) const;

  // For any attempt but a direct one or one with multigrid.
  absl::StatusOr<Preconditioning> Precondition(const Attempt& attempt, StepContext& step) const;
  // Completes a hierarchy for the matrix's leading block.
  absl::StatusOr<std::shared_ptr<const LinearOperator>> Extend(
      std::shared_ptr<const LinearOperator> multigrid, const Attempt& attempt,
      StepContext& step) const;

  struct Start {
    std::shared_ptr<const LinearOperator> preconditioner;
    DeviceArray guess;
    int32_t max_iterations;
    Singularity singularity;
  };
  absl::StatusOr<std::unique_ptr<Solver>> StartSolver(const Attempt& attempt, Start start,
                                                      StepContext& step) const;

 private:
  const Matrix& MatrixOf(StepContext& step) const { return *step[request_.a.slot].matrix(); }
  absl::StatusOr<Preconditioning> Jacobi(v1::SolveMethod method, int block_size,
                                         StepContext& step) const;
  absl::StatusOr<Preconditioning> UsersOwn(v1::SolveMethod method, StepContext& step) const;

  const SolveRequest& request_;
  const std::shared_ptr<const MatrixFacts> facts_;
};

}  // namespace sparsed
