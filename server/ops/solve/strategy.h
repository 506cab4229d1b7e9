// Which methods and preconditioners a solve tries, in what order, and when it moves on. It decides
// from the operands and options alone: never from a clock or from what is cached.
#pragma once

#include <cmath>
#include <deque>

#include "kernels/solvers/direct/lu.h"
#include "server/ops/solve/facts.h"
#include "server/ops/solve/request.h"

namespace sparsed {

struct Attempt {
  bool is_direct() const { return method == v1::SOLVE_METHOD_DIRECT; }
  bool is_multigrid() const { return preconditioner == v1::PRECONDITIONER_AMG; }
  // "cg with jacobi".
  std::string name() const;

  v1::SolveMethod method;
  v1::Preconditioner preconditioner = v1::PRECONDITIONER_NONE;
  // If not zero, the iterations after which the next attempt takes over.
  int32_t trial = 0;
  // A factorisation that would take longer, by FactorSeconds, is passed over.
  double max_seconds = INFINITY;
};

// Jacobi goes first, for about as long as multigrid would take in all, on a definite matrix that is
// small or fits on chip, and on any that is well conditioned.
enum class Difficulty { kSmall, kOnChip, kEasy, kHard };
inline constexpr int64_t kMaxSmallRows = 10'000;
inline constexpr double kMinEasyMargin = 0.02;  // Bounds the condition number by 100.
inline constexpr double kMaxEasyCondition = 10;

// Refuses a method that was named and does not suit the matrix.
absl::Status CheckSuits(const SolveRequest& request, const MatrixFacts& facts);

class Strategy {
 public:
  Strategy(const SolveRequest& request, const MatrixFacts& facts, Difficulty difficulty);

  bool has_next() const { return !attempts_.empty(); }
  Attempt TakeNext();
  // Whether neither a method nor a preconditioner was named.
  bool is_free() const {
    return request_.method == v1::SOLVE_METHOD_AUTO &&
           request_.preconditioner == v1::PRECONDITIONER_AUTO;
  }
  // Whether the iteration limit has kept multigrid from following Jacobi.
  bool spared_multigrid() const { return spared_multigrid_; }
  // Whether an iteration should give way to a factorisation that has become the cheaper.
  bool may_interrupt() const { return may_interrupt_; }

  // Each of these tells it how an attempt went.
  void Failed(const Attempt& attempt, const SolverSummary& summary);
  void Interrupted(const Attempt& attempt);
  void MultigridIsUnavailable();
  void FactorIsUnavailable();
  // What is left to do is to find the best x.
  void FoundSingular();

 private:
  void Add(v1::SolveMethod method, Difficulty difficulty);
  // Zero if that is too much of an iteration limit that the user set.
  int32_t TrialOf(int64_t iterations) const;

  const SolveRequest& request_;
  const MatrixFacts facts_;
  std::deque<Attempt> attempts_;
  bool spared_multigrid_ = false;
  bool may_interrupt_ = false;
  bool is_singular_ = false;
};

// A rough model of one core, and of a GPU of the H100's class.
double OrderingSeconds(const SolveRequest& request, const MatrixFacts& facts);
double FactorSeconds(const SolveRequest& request, const direct::Ordering& ordering);
// For all right-hand sides.
double IterationSeconds(const Attempt& attempt, const SolveRequest& request,
                        const MatrixFacts& facts, Backend backend);
// No factorisation is considered before an iteration has taken this long, and twice as long as the
// ordering would.
inline constexpr double kMinIterationSeconds = 0.02;
// It then goes on for this many times as long as the factorisation would take: the more, the
// likelier it is to end soon.
double PatienceOf(const Attempt& attempt);

}  // namespace sparsed
