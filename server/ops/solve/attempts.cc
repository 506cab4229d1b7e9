#include "server/ops/solve/attempts.h"

#include <chrono>

#include "kernels/solvers/cg/cg.h"
#include "kernels/solvers/preconditioners/block_jacobi.h"
#include "server/memory/oom_policy.h"
#include "server/ops/solve/driver.h"
#include "server/ops/solve/hierarchy.h"

namespace sparsed {
namespace {

// `auto` tries Jacobi first on a matrix that is small or well conditioned, for about as long as
// multigrid would take in all. A GPU counts as small whatever it solves on chip.
constexpr int64_t kMaxSmallRows = 10'000;
constexpr int32_t kSmallTrial = 5000;
constexpr double kMinEasyMargin = 0.02;  // Bounds the condition number by 100.
constexpr double kMaxEasyCondition = 10;
constexpr int32_t kEasyTrial = 200;
// A trial may take at most this share of an iteration limit that the user set.
constexpr int32_t kTrialsPerLimit = 4;

absl::Status NotSymmetric(const Argument& a, const Asymmetry& pair) {
  const auto text = [&](double value) {
    return a.dtype == DType::kF32 ? fmt::to_string(static_cast<float>(value))
                                  : fmt::to_string(value);
  };
  return Error(v1::ERROR_REASON_NOT_SYMMETRIC,
               "{} is not symmetric, as conjugate gradient needs: entry ({}, {}) is {} but entry "
               "({}, {}) is {}, counting from 0",
               a.label(), pair.row, pair.column, text(pair.value), pair.column, pair.row,
               text(pair.mirrored));
}

// Each stage does a short piece of the work and sets `next_`, so that a slice may end after it.
class SolveRun : public std::enable_shared_from_this<SolveRun> {
 public:
  explicit SolveRun(SolveRequest request) : request_(std::move(request)) {}

  absl::Status Advance(StepContext& step);

 private:
  using Stage = absl::Status (SolveRun::*)(StepContext&);

  absl::Status CheckMatrix(StepContext& step);
  absl::Status AnalyseMatrix(StepContext& step);
  absl::Status Choose(StepContext& step);
  absl::Status StartJacobi(StepContext& step);
  absl::Status StartMultigrid(StepContext& step);
  absl::Status Iterate(StepContext& step);

  bool is_auto() const { return request_.preconditioner == v1::PRECONDITIONER_AUTO; }
  const Matrix& MatrixOf(StepContext& step) const { return *step[request_.a.slot].matrix(); }
  absl::StatusOr<OnChipPlan> PlanFor(int block_size, StepContext& step) const;
  absl::Status StartSolver(CgSystem system, StepContext& step);
  // Drops the attempt in hand, and goes on with another preconditioner.
  void FallBack(v1::Preconditioner next, std::string_view why);

  const SolveRequest request_;
  Stage next_ = &SolveRun::CheckMatrix;
  CgSystem system_;  // Without a preconditioner.
  std::optional<HierarchySource> hierarchy_;
  std::unique_ptr<Solver> solver_;
  SolveFindings findings_;
  v1::SolveOutcome outcome_;  // What the solver does not know of it.
  int32_t trial_ = 0;         // If not zero, the iterations after which multigrid takes over.
  int32_t iterations_left_ = request_.options.max_iterations;
  // Whether `auto` has yet to finish with multigrid, and so can do with less memory.
  bool can_be_frugal_ = false;
};

absl::Status SolveRun::Advance(StepContext& step) {
  const auto start = std::chrono::steady_clock::now();
  const Stage stage = next_;
  if (absl::Status status = (this->*stage)(step); !status.ok()) {
    return can_be_frugal_ ? Avoidable(std::move(status)) : status;
  }
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  if (stage == &SolveRun::Iterate) {
    outcome_.set_solve_seconds(outcome_.solve_seconds() + taken.count());
  } else {
    outcome_.set_setup_seconds(outcome_.setup_seconds() + taken.count());
  }
  if (step.result) {
    step.result->mutable_solve()->MergeFrom(outcome_);
  } else {
    step.resume = std::bind_front(&SolveRun::Advance, shared_from_this());
  }
  return absl::OkStatus();
}

absl::Status SolveRun::CheckMatrix(StepContext& step) {
  struct Symmetry {
    static int64_t bytes() { return 0; }
    std::optional<Asymmetry> first_difference;
  };
  const Matrix& a = MatrixOf(step);
  const auto find = [&]() -> absl::StatusOr<Symmetry> {
    SPARSED_ASSIGN_OR_RETURN(const auto difference, FindAsymmetry(a.csr(), step.stream));
    return Symmetry{difference};
  };
  SPARSED_ASSIGN_OR_RETURN(
      const auto found, a.analyses().Get<Symmetry>(0, step.claims, [&] { return Shared(find()); }));
  if (const auto& pair = found->first_difference) return NotSymmetric(request_.a, *pair);
  next_ = &SolveRun::AnalyseMatrix;
  return CheckMultigridOperands(request_, step);
}

absl::Status SolveRun::AnalyseMatrix(StepContext& step) {
  const Matrix& a = MatrixOf(step);
  SPARSED_ASSIGN_OR_RETURN(auto plan, a.pattern()->Plan(request_.vendor, step.stream, step.claims));
  system_.a = OperatorOf(a.csr(), std::move(plan));
  system_.values = a.values();
  const auto weigh = [&] { return Shared(WeighRows(a.csr(), step.stream)); };
  SPARSED_ASSIGN_OR_RETURN(const auto weights, a.analyses().Get<RowWeights>(0, step.claims, weigh));
  system_.weights = *weights;
  findings_.empty_row = weights->empty_row;
  next_ = &SolveRun::Choose;
  return absl::OkStatus();
}

absl::Status SolveRun::Choose(StepContext& step) {
  outcome_.set_preconditioner(is_auto() ? v1::PRECONDITIONER_JACOBI : request_.preconditioner);
  next_ = &SolveRun::StartJacobi;
  // Jacobi reports a diagonal that is not positive, without an iteration.
  if (system_.weights.negative_row >= 0) return absl::OkStatus();
  if (request_.preconditioner == v1::PRECONDITIONER_AMG) next_ = &SolveRun::StartMultigrid;
  if (!is_auto()) return absl::OkStatus();

  SPARSED_ASSIGN_OR_RETURN(const OnChipPlan on_chip, PlanFor(1, step));
  int32_t trial = 0;
  if (on_chip.fits() || request_.a.shape[0] <= kMaxSmallRows) {
    trial = kSmallTrial;
  } else if (system_.weights.smallest_margin >= kMinEasyMargin) {
    trial = kEasyTrial;
  } else if (request_.reuse.slot == kNoSlot && !step.frugal) {
    can_be_frugal_ = true;
    SPARSED_ASSIGN_OR_RETURN(const double condition, hierarchy_.emplace(request_).Condition(step));
    if (condition <= kMaxEasyCondition) trial = kEasyTrial;
  }
  if (trial == 0) {
    outcome_.set_preconditioner(v1::PRECONDITIONER_AMG);
    next_ = &SolveRun::StartMultigrid;
    return absl::OkStatus();
  }
  hierarchy_.reset();
  if (!request_.limits_iterations || iterations_left_ / kTrialsPerLimit >= trial) {
    trial_ = std::min(trial, iterations_left_);
  }
  findings_.spared_multigrid = trial_ == 0;
  return absl::OkStatus();
}

absl::StatusOr<OnChipPlan> SolveRun::PlanFor(int block_size, StepContext& step) const {
  if (request_.vendor) return OnChipPlan();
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

// Or block Jacobi, or no preconditioner.
absl::Status SolveRun::StartJacobi(StepContext& step) {
  can_be_frugal_ = false;
  const Matrix& a = MatrixOf(step);
  const int size =
      request_.preconditioner == v1::PRECONDITIONER_NONE ? 0 : std::max(request_.block_size, 1);
  CgSystem system = system_;
  if (size > 0) {
    const auto invert = [&] {
      return Shared(BlockJacobi::Invert(a.csr(), system_.weights, size, step.stream));
    };
    // Jacobi's inverses are the weights, which the cache counts already.
    SPARSED_ASSIGN_OR_RETURN(
        const auto blocks,
        size == 1 ? invert() : a.analyses().Get<BlockJacobi>(size, step.claims, invert));
    system.preconditioner = blocks;
    if (blocks->failed_row() >= 0) {
      findings_.preconditioner_failure = fmt::format(
          "{} is not positive definite, as its diagonal {} row {} shows", request_.a.label(),
          size == 1 ? "entry in" : "block from", blocks->failed_row());
    }
  }
  SPARSED_ASSIGN_OR_RETURN(system.on_chip, PlanFor(size, step));
  return StartSolver(std::move(system), step);
}

absl::Status SolveRun::StartMultigrid(StepContext& step) {
  if (is_auto() && step.frugal) {
    FallBack(v1::PRECONDITIONER_JACOBI, "multigrid does not fit in the memory that is free");
    return absl::OkStatus();
  }
  can_be_frugal_ = is_auto();
  HierarchySource& source = hierarchy_ ? *hierarchy_ : hierarchy_.emplace(request_);
  SPARSED_ASSIGN_OR_RETURN(const bool ready, source.Advance(step));
  if (!ready) return absl::OkStatus();
  const std::shared_ptr<const Multigrid> multigrid = source.multigrid();
  hierarchy_.reset();
  if (multigrid == nullptr) {
    const std::string why =
        fmt::format("{} does not coarsen{}", request_.a.label(),
                    request_.near_nullspace.slot == kNoSlot ? "" : " with this near_nullspace");
    if (!is_auto()) {
      return Invalid(
          "{}: too few of its entries tie unknowns together. Use the preconditioner auto or jacobi",
          why);
    }
    FallBack(v1::PRECONDITIONER_JACOBI, why);
    return absl::OkStatus();
  }
  for (const amg::Level& level : multigrid->levels()) {
    v1::MultigridLevel& size = *outcome_.add_levels();
    size.set_rows(level.rows);
    size.set_entries(level.values.size());
  }
  outcome_.set_operator_complexity(multigrid->complexity());
  CgSystem system = system_;
  system.preconditioner = multigrid;
  return StartSolver(std::move(system), step);
}

absl::Status SolveRun::StartSolver(CgSystem system, StepContext& step) {
  SolverOptions options = request_.options;
  options.max_iterations = trial_ > 0 ? trial_ : iterations_left_;
  const Slot guess = request_.guess.slot;
  SPARSED_ASSIGN_OR_RETURN(
      solver_, StartConjugateGradient(std::move(system), step[request_.b.slot].values(),
                                      guess == kNoSlot ? DeviceArray() : step[guess].values(),
                                      request_.columns(), options, step.stream));
  next_ = &SolveRun::Iterate;
  return step.stream.Synchronize();
}

absl::Status SolveRun::Iterate(StepContext& step) {
  const bool is_multigrid = outcome_.preconditioner() == v1::PRECONDITIONER_AMG;
  const auto abandons = [&](const SolverSummary& summary) {
    if (!is_multigrid) return trial_ > 0 && summary.ran_out > 0;
    return is_auto() && summary.broke_down > 0 && summary.iterations < iterations_left_;
  };
  SPARSED_ASSIGN_OR_RETURN(const SolveState state,
                           DriveSolver(*solver_, request_, findings_, abandons, step));
  if (state != SolveState::kAbandoned) return absl::OkStatus();
  const auto spent = static_cast<int32_t>(solver_->summary().iterations);
  if (request_.limits_iterations) iterations_left_ -= spent;
  if (is_multigrid) {
    FallBack(v1::PRECONDITIONER_JACOBI, "multigrid broke down");
  } else {
    FallBack(v1::PRECONDITIONER_AMG,
             fmt::format("Jacobi had not converged after {} iterations", spent));
  }
  return absl::OkStatus();
}

void SolveRun::FallBack(v1::Preconditioner next, std::string_view why) {
  solver_.reset();
  trial_ = 0;
  outcome_.clear_levels();
  outcome_.clear_operator_complexity();
  outcome_.set_preconditioner(next);
  outcome_.mutable_fallback()->append(outcome_.fallback().empty() ? "" : ", and ").append(why);
  next_ = next == v1::PRECONDITIONER_AMG ? &SolveRun::StartMultigrid : &SolveRun::StartJacobi;
}

}  // namespace

absl::Status RunSolve(const SolveRequest& request, StepContext& step) {
  return std::make_shared<SolveRun>(request)->Advance(step);
}

}  // namespace sparsed
