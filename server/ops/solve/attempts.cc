#include "server/ops/solve/attempts.h"

#include <chrono>

#include "kernels/runtime/reservation.h"
#include "proto/cpp/enum_words.h"
#include "server/memory/oom_policy.h"
#include "server/ops/solve/factor.h"
#include "server/ops/solve/hierarchy.h"
#include "server/ops/solve/methods.h"
#include "server/ops/solve/report.h"
#include "server/values/sharded_matrix.h"

namespace sparsed {
namespace {

// An interrupted solve leaves at least this much of its iteration limit for refinement.
constexpr int64_t kRefinementIterations = 8;

// Each stage does a short piece of the work and sets `next_`, so that a slice may end after it.
class SolveRun : public std::enable_shared_from_this<SolveRun> {
 public:
  explicit SolveRun(SolveRequest request) : request_(std::move(request)) {}

  absl::Status Advance(StepContext& step);

 private:
  using Stage = absl::Status (SolveRun::*)(StepContext&);

  absl::Status Analyse(StepContext& step);
  absl::Status Choose(StepContext& step);
  absl::Status BeginAttempt(StepContext& step);
  absl::Status BuildHierarchy(StepContext& step);
  absl::Status BuildFactor(StepContext& step);
  absl::Status Iterate(StepContext& step);
  // Works out how long the iteration may go on before a factorisation is the cheaper.
  absl::Status WeighFactor(StepContext& step);
  absl::Status Review(StepContext& step);

  const Matrix& MatrixOf(StepContext& step) const { return *step[request_.a.slot].matrix(); }
  absl::StatusOr<Difficulty> Assess(StepContext& step);
  absl::Status StartSolver(std::shared_ptr<const LinearOperator> preconditioner, StepContext& step);
  absl::Status FoundSingular(Singularity singularity, StepContext& step);
  // Zero or more iterations, which take about that long.
  int64_t IterationsIn(double seconds, StepContext& step) const;
  void Spend(int64_t iterations);
  // Goes on to the next attempt, and says why unless that is empty or has just been said.
  void FallBack(std::string_view why);
  // As FallBack, unless nothing else can be tried or reported.
  absl::Status Refuse(absl::Status refusal, std::string_view why);

  const SolveRequest request_;
  Stage next_ = &SolveRun::Analyse;
  std::optional<Methods> methods_;
  std::optional<Strategy> strategy_;
  std::optional<HierarchySource> hierarchy_;
  FactorSource factors_{request_};
  Singularity singularity_ = Singularity::kUnknown;
  int32_t iterations_left_ = request_.options.max_iterations;
  // Whether `auto` has chosen multigrid or a factor, and so can do with less memory.
  bool can_be_frugal_ = false;
  v1::SolveOutcome overall_;  // The fallbacks and the times.

  Attempt attempt_{};
  std::unique_ptr<Solver> solver_;
  std::optional<Reservation> scratch_;  // For its iterations on a shard.
  v1::SolveOutcome about_;              // What the solver does not know of the attempt.
  // The attempt stands only if no right-hand side takes more iterations than this. That does not
  // depend on where the slices end.
  int64_t patience_ = INT64_MAX;
  bool has_weighed_factor_ = false;

  std::optional<FinishedSolve> best_;  // Of the attempts that have ended.
};

absl::Status SolveRun::Advance(StepContext& step) {
  const auto start = std::chrono::steady_clock::now();
  const Stage stage = next_;
  if (absl::Status status = (this->*stage)(step); !status.ok()) {
    return can_be_frugal_ ? Avoidable(std::move(status)) : status;
  }
  const std::chrono::duration<double> taken = std::chrono::steady_clock::now() - start;
  if (stage == &SolveRun::Iterate) {
    overall_.set_solve_seconds(overall_.solve_seconds() + taken.count());
  } else {
    overall_.set_setup_seconds(overall_.setup_seconds() + taken.count());
  }
  if (next_ != nullptr) {
    step.resume = std::bind_front(&SolveRun::Advance, shared_from_this());
    return absl::OkStatus();
  }
  const SolveFindings findings{methods_->facts().weights.empty_row, strategy_->spared_multigrid(),
                               singularity_};
  Report(best_.value(), request_, findings, step);
  step.result->mutable_solve()->MergeFrom(overall_);
  return absl::OkStatus();
}

absl::Status SolveRun::Analyse(StepContext& step) {
  SPARSED_ASSIGN_OR_RETURN(auto facts, FactsOf(MatrixOf(step), step));
  methods_.emplace(request_, std::move(facts));
  next_ = &SolveRun::Choose;
  return CheckPreconditionerOperands(request_, step);
}

absl::Status SolveRun::Choose(StepContext& step) {
  const Matrix& a = MatrixOf(step);
  const MatrixFacts& facts = methods_->facts();
  SPARSED_RETURN_IF_ERROR(a.pattern()->Plan(request_.vendor, step.stream, step.claims).status());
  bool finite = true;
  if (!facts.plain || request_.method == v1::SOLVE_METHOD_DIRECT) {
    SPARSED_ASSIGN_OR_RETURN(const auto rows, RowFactsOf(a, step));
    finite = rows->finite;
  }
  if (finite) SPARSED_RETURN_IF_ERROR(CheckSuits(request_, facts));
  SPARSED_ASSIGN_OR_RETURN(const Difficulty difficulty, finite ? Assess(step) : Difficulty::kHard);
  strategy_.emplace(request_, facts, difficulty);
  if (request_.a.sharded) strategy_->FactorIsUnavailable();
  if (finite && request_.a.shape[0] > 0) return BeginAttempt(step);
  // The first check ends the solve, so there is nothing to set up.
  about_.set_method((attempt_ = strategy_->TakeNext()).method);
  about_.set_preconditioner(v1::PRECONDITIONER_NONE);
  return StartSolver(nullptr, step);
}

absl::StatusOr<Difficulty> SolveRun::Assess(StepContext& step) {
  const MatrixFacts& facts = methods_->facts();
  const bool is_cg = request_.method == v1::SOLVE_METHOD_CG ||
                     (request_.method == v1::SOLVE_METHOD_AUTO && facts.may_be_definite());
  if (request_.preconditioner != v1::PRECONDITIONER_AUTO) return Difficulty::kHard;
  if (is_cg) {
    if (request_.a.shape[0] <= kMaxSmallRows) return Difficulty::kSmall;
    SPARSED_ASSIGN_OR_RETURN(const OnChipPlan on_chip, methods_->PlanFor(1, step));
    if (on_chip.fits()) return Difficulty::kOnChip;
  }
  if (facts.margin >= kMinEasyMargin) return Difficulty::kEasy;
  if (!is_cg || request_.reuse.slot != kNoSlot || step.frugal) return Difficulty::kHard;
  can_be_frugal_ = true;
  SPARSED_ASSIGN_OR_RETURN(const double condition, hierarchy_.emplace(request_).Condition(step));
  return condition <= kMaxEasyCondition ? Difficulty::kEasy : Difficulty::kHard;
}

absl::Status SolveRun::BeginAttempt(StepContext& step) {
  if (!strategy_->has_next() || iterations_left_ == 0) {
    next_ = nullptr;
    return absl::OkStatus();
  }
  attempt_ = strategy_->TakeNext();
  about_.Clear();
  about_.set_method(attempt_.method);
  about_.set_preconditioner(attempt_.preconditioner);
  can_be_frugal_ = attempt_.is_direct() ? strategy_->is_free()
                                        : attempt_.is_multigrid() &&
                                              request_.preconditioner == v1::PRECONDITIONER_AUTO;
  if (can_be_frugal_ && step.frugal) {
    attempt_.is_direct() ? strategy_->FactorIsUnavailable() : strategy_->MultigridIsUnavailable();
    FallBack(fmt::format("{} does not fit in the memory that is free",
                         attempt_.is_direct() ? "refinement" : "multigrid"));
    return absl::OkStatus();
  }
  if (attempt_.is_multigrid()) {
    next_ = &SolveRun::BuildHierarchy;
    return absl::OkStatus();
  }
  hierarchy_.reset();
  if (attempt_.is_direct()) {
    next_ = &SolveRun::BuildFactor;
    return absl::OkStatus();
  }
  SPARSED_ASSIGN_OR_RETURN(Preconditioning made, methods_->Precondition(attempt_, step));
  if (made.objection.empty()) return StartSolver(std::move(made.inverse), step);
  return Refuse(Invalid("{} cannot take this preconditioner: {}. Use the method gmres or bicgstab, "
                        "or name none",
                        WordFor(attempt_.method), made.objection),
                made.objection);
}

absl::Status SolveRun::BuildHierarchy(StepContext& step) {
  HierarchySource& source = hierarchy_ ? *hierarchy_ : hierarchy_.emplace(request_);
  SPARSED_ASSIGN_OR_RETURN(const bool ready, source.Advance(step));
  if (!ready) return absl::OkStatus();
  const std::shared_ptr<const Multigrid> multigrid = source.multigrid();
  hierarchy_.reset();
  if (multigrid == nullptr) {
    const std::string why =
        fmt::format("{} does not coarsen{}", request_.a.label(),
                    request_.near_nullspace.slot == kNoSlot ? "" : " with this near_nullspace");
    strategy_->MultigridIsUnavailable();
    return Refuse(Invalid("{}: too few of its entries tie unknowns together. Use the "
                          "preconditioner auto or jacobi",
                          why),
                  why);
  }
  for (const amg::Level& level : multigrid->levels()) {
    v1::MultigridLevel& size = *about_.add_levels();
    size.set_rows(level.all_rows);
    size.set_entries(level.all_entries);
  }
  about_.set_operator_complexity(multigrid->complexity());
  SPARSED_ASSIGN_OR_RETURN(auto whole, methods_->Extend(multigrid, attempt_, step));
  return StartSolver(std::move(whole), step);
}

absl::Status SolveRun::BuildFactor(StepContext& step) {
  absl::StatusOr<bool> ready = factors_.Plan(step);
  if (ready.value_or(false)) {
    if (factors_.ordering() == nullptr) return FoundSingular(Singularity::kExact, step);
    if (FactorSeconds(request_, *factors_.ordering()) > attempt_.max_seconds) {
      FallBack("");
      return absl::OkStatus();
    }
    ready = factors_.Factor(step);
  }
  if (absl::IsResourceExhausted(ready.status())) {
    const std::string why(ready.status().message());
    strategy_->FactorIsUnavailable();
    return Refuse(Error(v1::ERROR_REASON_OUT_OF_MEMORY,
                        "{}. An iterative method such as gmres needs no factor", why),
                  why);
  }
  if (!ready.value_or(false)) return ready.status();
  singularity_ = factors_.factor()->singularity();
  if (singularity_ == Singularity::kExact) return FoundSingular(singularity_, step);
  about_.set_factor_entries(factors_.factor()->entries());
  about_.set_factor_bytes(factors_.factor()->bytes());
  return StartSolver(factors_.factor(), step);
}

absl::Status SolveRun::FoundSingular(Singularity singularity, StepContext& step) {
  singularity_ = singularity;
  strategy_->FoundSingular();
  // With no other method to turn to, the check of the guess gives the result.
  if (!strategy_->has_next() && !best_) return StartSolver(nullptr, step);
  FallBack(fmt::format("{} is singular{}", request_.a.label(),
                       singularity == Singularity::kExact ? "" : " to working precision"));
  return absl::OkStatus();
}

absl::Status SolveRun::StartSolver(std::shared_ptr<const LinearOperator> preconditioner,
                                   StepContext& step) {
  const Slot guess = request_.guess.slot;
  Methods::Start start{
      .preconditioner = std::move(preconditioner),
      .guess = guess == kNoSlot ? DeviceArray() : step[guess].values(),
      .max_iterations = std::min(attempt_.trial > 0 ? attempt_.trial : INT32_MAX, iterations_left_),
      .singularity = singularity_};
  if (attempt_.is_direct() && start.preconditioner == nullptr) start.max_iterations = 0;
  if (singularity_ != Singularity::kUnknown && !attempt_.is_direct() &&
      attempt_.method != v1::SOLVE_METHOD_CG && best_) {
    // The search for the best x goes on from one that cannot have drifted along the null space.
    const bool says_singular = best_->summary.failed.status == SolveStatus::kSingular;
    const v1::SolveMethod method = best_->about.method();
    const bool moderate =
        method == v1::SOLVE_METHOD_CG || (says_singular && method != v1::SOLVE_METHOD_DIRECT);
    if (moderate && best_->summary.relative_residual < 1) start.guess = best_->outputs.x;
    if (!says_singular) best_.reset();
  }
  SPARSED_ASSIGN_OR_RETURN(solver_, methods_->StartSolver(attempt_, std::move(start), step));
  has_weighed_factor_ = false;
  patience_ = INT64_MAX;
  if (strategy_->may_interrupt() && !attempt_.is_direct()) {
    const double ordering = OrderingSeconds(request_, methods_->facts());
    patience_ = IterationsIn(std::max(kMinIterationSeconds, 2 * ordering), step);
  }
  next_ = &SolveRun::Iterate;
  return step.stream.Synchronize();
}

int64_t SolveRun::IterationsIn(double seconds, StepContext& step) const {
  const double each =
      IterationSeconds(attempt_, request_, methods_->facts(), step.stream.device().backend());
  return static_cast<int64_t>(std::fmin(std::ceil(seconds / each), INT32_MAX));
}

absl::Status SolveRun::Iterate(StepContext& step) {
  const int64_t left = std::min<int64_t>(patience_ - solver_->progress().iterations, INT32_MAX - 1);
  const auto advance = [&] { return solver_->Advance(step.stream, static_cast<int>(left + 1)); };
  if (!request_.a.sharded || request_.options.keep_history) {
    SPARSED_RETURN_IF_ERROR(advance());
  } else if (solver_->progress().iterations > 0) {
    // After its first iterations a solver takes no more memory than it has had, but for a history.
    SPARSED_RETURN_IF_ERROR(ShardOf(MatrixOf(step)).ranks()->RunUnchecked(advance));
  } else {
    SPARSED_RETURN_IF_ERROR(scratch_.emplace(step.stream.device().budget()).Rehearse(advance));
  }
  return Review(step);
}

absl::Status SolveRun::WeighFactor(StepContext& step) {
  const absl::StatusOr<bool> ready = factors_.Plan(step);
  if (absl::IsResourceExhausted(ready.status())) {
    patience_ = INT64_MAX;
  } else if (!ready.value_or(false)) {
    return ready.status();
  } else if (const direct::Ordering* ordering = factors_.ordering()) {
    const int64_t even =
        IterationsIn(PatienceOf(attempt_) * FactorSeconds(request_, *ordering), step);
    const bool fits = ordering->factor_bytes() <= HostAnalysis::limit();
    patience_ = fits ? std::max(patience_, even) : INT64_MAX;
  }
  has_weighed_factor_ = true;
  return Review(step);
}

absl::Status SolveRun::Review(StepContext& step) {
  const SolverSummary& summary = solver_->summary();
  if (request_.limits_iterations && patience_ >= iterations_left_ - kRefinementIterations) {
    patience_ = INT64_MAX;
  }
  if (std::max(summary.iterations, solver_->progress().iterations) > patience_) {
    next_ = &SolveRun::WeighFactor;
    if (!has_weighed_factor_) return absl::OkStatus();
    Spend(patience_ + 1);
    strategy_->Interrupted(attempt_);
    FallBack(fmt::format("{} had not converged after {} iterations", attempt_.name(), patience_));
    return absl::OkStatus();
  }
  const bool is_singular = singularity_ != Singularity::kUnknown;
  // Another attempt is then sure to give a result, so this one need neither end nor be kept.
  const bool trial_is_over = attempt_.trial > 0 && summary.ran_out > 0 && summary.broke_down == 0 &&
                             !is_singular &&
                             (!request_.limits_iterations || summary.iterations < iterations_left_);
  if (!solver_->done() && !trial_is_over) {
    next_ = &SolveRun::Iterate;
    *step.progress.emplace().mutable_solve() = ToMessage(solver_->progress(), request_.columns());
    return absl::OkStatus();
  }

  if (!trial_is_over && (!best_ || IsBetter(summary, *best_))) {
    best_ = {solver_->outputs(), summary, about_, solver_->name()};
  }
  Spend(summary.iterations);
  if (attempt_.is_direct() && is_singular && summary.broke_down > 0 && strategy_->is_free() &&
      iterations_left_ > 0) {
    return FoundSingular(singularity_, step);
  }
  strategy_->Failed(attempt_, summary);
  const bool is_final = summary.failures == 0 || !strategy_->has_next() || iterations_left_ == 0;
  if (is_final) {
    next_ = nullptr;
  } else {
    FallBack(is_singular ? "" : WhyItStopped(attempt_.name(), summary));
  }
  return absl::OkStatus();
}

void SolveRun::Spend(int64_t iterations) {
  if (request_.limits_iterations) iterations_left_ -= static_cast<int32_t>(iterations);
}

void SolveRun::FallBack(std::string_view why) {
  solver_.reset();
  scratch_.reset();
  next_ = &SolveRun::BeginAttempt;
  if (overall_.fallback().ends_with(why)) return;
  overall_.mutable_fallback()->append(overall_.fallback().empty() ? "" : ", and ").append(why);
}

absl::Status SolveRun::Refuse(absl::Status refusal, std::string_view why) {
  if (!strategy_->has_next() && !best_) return refusal;
  FallBack(why);
  return absl::OkStatus();
}

}  // namespace

absl::Status RunSolve(const SolveRequest& request, StepContext& step) {
  return std::make_shared<SolveRun>(request)->Advance(step);
}

}  // namespace sparsed
