#include "server/ops/solve/strategy.h"

#include <algorithm>

#include "proto/cpp/enum_words.h"

namespace sparsed {
namespace {

constexpr v1::SolveMethod kCg = v1::SOLVE_METHOD_CG;
constexpr v1::SolveMethod kMinres = v1::SOLVE_METHOD_MINRES;
constexpr v1::SolveMethod kGmres = v1::SOLVE_METHOD_GMRES;
constexpr v1::SolveMethod kBicgstab = v1::SOLVE_METHOD_BICGSTAB;
constexpr v1::SolveMethod kDirect = v1::SOLVE_METHOD_DIRECT;

constexpr int32_t kSmallTrial = 5000;
constexpr int32_t kOnChipTrial = 2000;
constexpr int32_t kEasyTrial = 200;
// BiCGStab may wander for ever, where GMRES would converge or find that it stalls.
constexpr int32_t kMultigridBicgstabTrial = 300;
constexpr int32_t kBicgstabTrial = 10'000;
// The search for the best x of a singular system.
constexpr int32_t kSingularTrial = 1000;
// A trial may take at most this share of an iteration limit that the user set.
constexpr int32_t kTrialsPerLimit = 4;

// A matrix that is not definite is factored at once if it is small, or has constraint rows and
// this many entries, and that is quick.
constexpr int64_t kMaxConstrainedEntries = 1 << 19;
constexpr double kQuickFactorSeconds = 0.25;
// A definite one of up to this size is ordered before it gets multigrid.
constexpr int64_t kMaxChainEntries = 1 << 18;
constexpr double kMaxRefinedResidual = 1e-6;
// A matrix that looks singular to an iteration is not factored at length to make sure.
constexpr double kSingularFactorSeconds = 10;

absl::Status NotSymmetric(const SolveRequest& request, const Asymmetry& pair) {
  const auto text = [&](double value) {
    return request.a.dtype == DType::kF32 ? fmt::to_string(static_cast<float>(value))
                                          : fmt::to_string(value);
  };
  return Error(v1::ERROR_REASON_NOT_SYMMETRIC,
               "{} is not symmetric, as {} needs: entry ({}, {}) is {} but entry ({}, {}) is {}, "
               "counting from 0. Use the method gmres, bicgstab or direct, or name none",
               request.a.label(), WordFor(request.method), pair.row, pair.column, text(pair.value),
               pair.column, pair.row, text(pair.mirrored));
}

}  // namespace

std::string Attempt::name() const {
  if (preconditioner == v1::PRECONDITIONER_NONE) return WordFor(method);
  return fmt::format("{} with {}", WordFor(method), WordFor(preconditioner));
}

absl::Status CheckSuits(const SolveRequest& request, const MatrixFacts& facts) {
  if (request.method != kCg && request.method != kMinres) return absl::OkStatus();
  if (facts.asymmetry) return NotSymmetric(request, *facts.asymmetry);
  if (request.method == kMinres || facts.may_be_definite()) return absl::OkStatus();
  return Invalid(
      "{} is not definite, as cg needs: its diagonal has a zero, or both signs. Use the method "
      "minres or direct, or name none",
      request.a.label());
}

Strategy::Strategy(const SolveRequest& request, const MatrixFacts& facts, Difficulty difficulty)
    : request_(request), facts_(facts) {
  if (request.method == kDirect) {
    attempts_ = {{kDirect}};
    return;
  }
  if (request.method != v1::SOLVE_METHOD_AUTO) {
    Add(request.method, difficulty);
    return;
  }
  // The user's own preconditioner would not keep the residual at zero on identity rows.
  const bool symmetric = facts.symmetric() && !(facts.asymmetric_identity_rows &&
                                                request.approximate_inverse.slot != kNoSlot);
  // Conjugate gradient deals with a constant null space itself, and knows if b has a part in it.
  const bool may_factor =
      is_free() && !(facts.may_be_definite() && facts.weights.RowsSumToZero(request.b.dtype));
  if (symmetric && facts.may_be_definite()) Add(kCg, difficulty);
  const auto multigrid = std::ranges::find_if(attempts_, &Attempt::is_multigrid);
  if (may_factor && multigrid != attempts_.end() && facts.entries <= kMaxChainEntries) {
    // A chain, such as a pose graph, defeats multigrid, and has so little fill that its factor
    // costs about what its ordering does.
    attempts_.insert(multigrid,
                     {.method = kDirect, .max_seconds = 2 * OrderingSeconds(request, facts)});
  }
  const bool is_small = request.a.shape[0] <= kMaxSmallRows ||
                        (facts.constraint_rows > 0 && facts.entries <= kMaxConstrainedEntries);
  if (may_factor && is_small)
    attempts_.push_back({.method = kDirect, .max_seconds = kQuickFactorSeconds});
  if (symmetric) {
    Add(kMinres, Difficulty::kHard);
    if (!is_free()) Add(kGmres, Difficulty::kHard);
  } else {
    Add(kBicgstab, difficulty);
    Add(kGmres, Difficulty::kHard);
    for (Attempt& attempt : attempts_) {
      if (attempt.method != kBicgstab || attempt.trial != 0) continue;
      attempt.trial = TrialOf(attempt.is_multigrid() ? kMultigridBicgstabTrial : kBicgstabTrial);
    }
    // Both methods have multigrid before either goes without.
    const auto has_gmres_multigrid = [](const Attempt& attempt) {
      return attempt.method == kGmres && attempt.is_multigrid();
    };
    const auto found = std::ranges::find_if(attempts_, has_gmres_multigrid);
    if (is_free() && found != attempts_.end()) std::iter_swap(found, found - 1);
  }
  if (may_factor) attempts_.push_back({kDirect});
  may_interrupt_ = may_factor;
}

void Strategy::Add(v1::SolveMethod method, Difficulty difficulty) {
  if (request_.preconditioner != v1::PRECONDITIONER_AUTO) {
    attempts_.push_back({method, request_.preconditioner});
    return;
  }
  bool multigrid = !spared_multigrid_ && 2 * facts_.constraint_rows <= request_.a.shape[0];
  if (multigrid && difficulty != Difficulty::kHard) {
    const int32_t trial = TrialOf(difficulty == Difficulty::kSmall    ? kSmallTrial
                                  : difficulty == Difficulty::kOnChip ? kOnChipTrial
                                                                      : kEasyTrial);
    if (trial > 0) attempts_.push_back({method, v1::PRECONDITIONER_JACOBI, trial});
    multigrid = trial > 0;
    spared_multigrid_ = !multigrid;
  }
  if (multigrid) attempts_.push_back({method, v1::PRECONDITIONER_AMG});
  attempts_.push_back({method, v1::PRECONDITIONER_JACOBI});
}

int32_t Strategy::TrialOf(int64_t iterations) const {
  const int32_t limit = request_.options.max_iterations;
  if (request_.limits_iterations && limit / kTrialsPerLimit < iterations) return 0;
  return static_cast<int32_t>(std::min<int64_t>(iterations, limit));
}

Attempt Strategy::TakeNext() {
  const Attempt next = attempts_.front();
  attempts_.pop_front();
  return next;
}

void Strategy::Failed(const Attempt& attempt, const SolverSummary& summary) {
  const auto keep_only_direct = [&] {
    std::erase_if(attempts_, [](const Attempt& later) { return !later.is_direct(); });
  };
  if (attempt.is_direct()) {
    // Where refinement has reached the type's precision, an iteration does no better. Only
    // conjugate gradient may yet count a large residual as settled.
    const bool large = summary.relative_residual > kMaxRefinedResidual;
    if (summary.broke_down == 0) {
      std::erase_if(attempts_, [&](const Attempt& later) { return !large || later.method != kCg; });
    }
    return FactorIsUnavailable();
  }
  if (is_singular_ && attempt.method != kCg) return;
  // To stagnate so far from a solution is the mark of a singular matrix, and not of rounding.
  const bool stuck = summary.failed.status == SolveStatus::kStagnated &&
                     summary.relative_residual > Convergence::kMaxSettledResidual;
  if (summary.broke_down == 0 && !stuck) {
    if (summary.ran_out == 0) return attempts_.clear();
    if (attempt.trial == 0) keep_only_direct();
  } else if (attempt.method == kCg) {
    // Under multigrid the fault may be the preconditioner's, which MINRES will not mind.
    if (request_.method == kCg && attempt.is_multigrid()) return;
    std::erase_if(attempts_, [](const Attempt& later) { return later.method == kCg; });
  } else if (attempt.method == kMinres && summary.failed.status == SolveStatus::kSingular) {
    keep_only_direct();
    for (Attempt& later : attempts_) {
      later.max_seconds = std::min(later.max_seconds, kSingularFactorSeconds);
    }
  }
}

void Strategy::Interrupted(const Attempt& attempt) {
  attempts_.push_front(attempt);  // In case the factorisation fails.
  attempts_.push_front({kDirect});
}

void Strategy::MultigridIsUnavailable() {
  std::erase_if(attempts_, [](const Attempt& attempt) { return attempt.is_multigrid(); });
}

void Strategy::FactorIsUnavailable() {
  may_interrupt_ = false;
  std::erase_if(attempts_, [](const Attempt& attempt) { return attempt.is_direct(); });
}

void Strategy::FoundSingular() {
  is_singular_ = true;
  FactorIsUnavailable();
  if (request_.method == kDirect) return;
  // A semidefinite system may yet converge. Of the rest, only these two methods never let the
  // residual grow, and without a preconditioner it is the plain residual that they minimise.
  const v1::SolveMethod minimising = facts_.symmetric() ? kMinres : kGmres;
  const bool is_small = request_.a.shape[0] <= kMaxSmallRows;
  std::erase_if(attempts_, [&](const Attempt& attempt) {
    return attempt.method != kCg && (is_small || attempt.method != minimising);
  });
  attempts_.push_back({minimising});
  for (Attempt& attempt : attempts_) {
    if (attempt.method == minimising) attempt.trial = kSingularTrial;
  }
}

double OrderingSeconds(const SolveRequest& request, const MatrixFacts& facts) {
  return 1.5e-7 * (facts.entries + request.a.shape[0]);
}

double FactorSeconds(const SolveRequest& request, const direct::Ordering& ordering) {
  return 2e-10 * ordering.factor_flops +
         (3e-8 + 2e-9 * request.columns()) * ordering.factor_entries;
}

double PatienceOf(const Attempt& attempt) {
  return attempt.method == kCg ? 2 : attempt.is_multigrid() ? 1 : 0.25;
}

double IterationSeconds(const Attempt& attempt, const SolveRequest& request,
                        const MatrixFacts& facts, Backend backend) {
  const bool gpu = backend == Backend::kCuda;
  const int64_t columns = std::max<int64_t>(request.columns(), 1);
  const double traffic =
      (gpu ? 3e-12 : 1e-9) * (facts.entries + 8.0 * request.a.shape[0]) * columns;
  // Conjugate gradient on a small matrix is one kernel.
  const bool fused = attempt.method == kCg && !attempt.is_multigrid();
  const double latency = (gpu && !fused ? 3e-5 : 3e-6) * CeilDiv(columns, kGroupColumns);
  const double products = attempt.method == kBicgstab || attempt.method == kGmres ? 2 : 1;
  return (traffic + latency) * products * (attempt.is_multigrid() ? 6 : 1);
}

}  // namespace sparsed
