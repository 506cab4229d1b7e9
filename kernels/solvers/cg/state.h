// The scalars of conjugate gradient for one right-hand side, and every decision that is made from
// them. Each backend and kernel runs this code, on the device.
//
// A solve is a series of cycles. Each starts from the true residual b - A x, iterates until the
// residual that it carries has fallen far enough, and ends in a check of the true one. Only a check
// can end the solve, and most solves take one cycle.
//
// The measure of progress is the misfit: the larger of ||r|| / ||b|| and ||W r|| / ||W b||, where W
// divides each row by its diagonal entry. The first alone would see only the heaviest rows, such as
// those that set boundary values by a penalty.
//
// If b is not in the range of a singular A, x passes close to a solution and then drifts away along
// the null space. So a second vector keeps the best iterate, which a solve that fails returns. A
// null space that is known to hold the constant vector is also projected out of b and x.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/host_device.h"
#include "kernels/solvers/solver.h"

namespace sparsed {

// What the right-hand side needs next.
enum class CgPhase : int32_t { kCheck, kRestart, kIterate, kDone };

// What the next pass over x does with it and the best iterate.
enum class CgBest : int32_t { kLeave, kSave, kSwap };

// The part of the state that changes in each iteration.
struct CgCycle {
  // Given r . r, r . z and the sum of Weighted squares for the cycle's first residual, where z is r
  // preconditioned.
  SPARSED_HOST_DEVICE void Restart(double r_r, double r_z, double w_w) {
    phase = CgPhase::kIterate;
    Carry(r_r, r_z, w_w);
    RequirePositive(r_z);
  }

  // Given p . A p, sets alpha: to zero if there is no step to take.
  SPARSED_HOST_DEVICE void ChooseStep(double curvature) {
    if (phase == CgPhase::kIterate) RequirePositive(curvature);
    alpha = phase == CgPhase::kIterate ? rho / curvature : 0;
  }

  // Given the same sums after the step, sets beta. x has yet to take that step, so if the step
  // leaves a minimum of the misfit, and one at most half of the last, x is saved first.
  SPARSED_HOST_DEVICE void EndIteration(double r_r, double r_z, double w_w) {
    beta = r_z / rho;
    const double before = misfit_squared;
    Carry(r_r, r_z, w_w);
    const bool saves = saving && !(misfit_squared < before) && 4 * before <= saved_squared;
    best = saves ? CgBest::kSave : CgBest::kLeave;
    if (saves) saved_squared = before;
    // After such a rise x is so large that the carried residual may fall where the true one does
    // not.
    if (misfit_squared * root_epsilon > saved_squared) saving = false;
    if (++iterations == max_iterations || misfit_squared <= aim) {
      phase = CgPhase::kCheck;
    } else {
      RequirePositive(r_z);
    }
  }

  // Whether EndIteration would end the cycle on these sums, and so needs no z.
  SPARSED_HOST_DEVICE bool WouldEnd(double r_r, double w_w) const {
    return iterations + 1 == max_iterations || fmax(r_r * squares_factor, w_w) <= aim;
  }

  // x + alpha * p in the units of x, for alpha as it is rounded to update r.
  template <typename T>
  SPARSED_HOST_DEVICE T Stepped(T x, T p) const {
    return static_cast<T>(x + static_cast<T>(alpha) * scale * p);
  }

  // The term of the third sum, for an element of W r.
  SPARSED_HOST_DEVICE double WeightedSquare(double element) const {
    return (element * weighted_factor) * (element * weighted_factor);
  }

  // The norm of the residual that the iteration carries.
  SPARSED_HOST_DEVICE double carried() const { return std::sqrt(squares) * scale; }

  CgPhase phase = CgPhase::kCheck;
  SolveStatus status = SolveStatus::kRunning;  // Until kDone, why the iteration cannot go on.
  CgBest best = CgBest::kLeave;
  // Whether iterations may save x. Only those of the first cycle do: later ones start near the
  // best.
  bool saving = false;
  int32_t iterations = 0;
  int32_t max_iterations = 0;
  double root_epsilon = 0;  // Of the vectors' type.

  // r, z, p and q are held divided by this power of two, so that they are of middling size whatever
  // the size of b. The next four are in those units.
  double scale = 1;
  double squares = 0;  // r . r
  double rho = 0;      // r . z
  double alpha = 0;
  double beta = 0;

  // Squares of misfits, over that of the cycle's first: the carried one, the one that ends the
  // cycle, and that of the saved iterate. The factors bring r . r and W r into those units.
  double misfit_squared = 1;
  double aim = 0;
  double saved_squared = 1;
  double squares_factor = 0;
  double weighted_factor = 0;

 private:
  SPARSED_HOST_DEVICE void Carry(double r_r, double r_z, double w_w) {
    squares = r_r;
    rho = r_z;
    misfit_squared = fmax(r_r * squares_factor, w_w);
  }

  SPARSED_HOST_DEVICE void RequirePositive(double product) {
    if (product > 0 && std::isfinite(product)) return;
    status = std::isfinite(product) ? SolveStatus::kNotPositiveDefinite : SolveStatus::kNotFinite;
    phase = CgPhase::kCheck;
  }
};

// The norms that a check is given.
struct CgNorms {
  double residual;  // ||b - A x||
  double weighted;  // ||W (b - A x)||
  double x;
  double from_best;  // The distance of x from the saved iterate.
};

struct CgState : CgCycle {
  // A cycle that leaves more than this share of the true misfit has met the type's precision.
  static constexpr double kMinProgress = 0.9;
  // No x whose relative residual is larger counts as converged for having settled.
  static constexpr double kMaxSettledResidual = 0.1;

  // Ends the solve, asks for a restart, or swaps in the best iterate and asks for another check.
  SPARSED_HOST_DEVICE void Check(const CgNorms& norms) {
    if (cycles == 1 && !swapped) {
      best_misfit = fmax(std::sqrt(saved_squared) * misfit, b_constant / b_norm);
    }
    const double now = MisfitOf(norms);
    if (norms.residual <= target && !(norms.weighted > tolerance() * b_weighted) &&
        std::isfinite(b_norm)) {
      status = SolveStatus::kConverged;
    } else if (!swapped) {
      status = StatusShortOfTarget(norms, now);
    }
    residual = norms.residual;
    weighted = norms.weighted;
    misfit = now;
    status == SolveStatus::kRunning ? BeginCycle() : End();
  }

  // The factor by which both norms of the residual must fall.
  SPARSED_HOST_DEVICE double tolerance() const { return b_norm == 0 ? 0 : target / b_norm; }
  SPARSED_HOST_DEVICE double carried_misfit() const { return std::sqrt(misfit_squared) * misfit; }

  // Whether no x can meet the target, since A has the constant vector in its null space.
  SPARSED_HOST_DEVICE bool loads_null_space() const { return b_constant > target; }

  bool preconditioned = false;
  bool may_settle = false;       // SolverOptions::may_settle.
  bool loads_empty_row = false;  // b exceeds the target on the rows of A that are empty.
  bool swapped = false;          // The solve has failed, and the best iterate has been tried.
  int32_t cycles = 0;
  double b_norm = 0;
  double b_weighted = 0;
  double target = 0;
  // If A has the constant vector in its null space: the mean of b, which no cycle solves for, and
  // the norm of that part of b.
  double b_mean = 0;
  double b_constant = 0;
  double guess_mean = 0;  // Which x keeps.
  // On their way from one pass to the next: what to take off a vector, and a new residual's sums.
  double offset = 0;
  double r_r = 0;
  double w_w = 0;
  // The true ones, at the last check.
  double residual = 0;
  double weighted = 0;
  double misfit = 0;
  double best_misfit = 0;  // Of the saved iterate. If an iteration saved it, as carried.

 private:
  SPARSED_HOST_DEVICE double MisfitOf(const CgNorms& norms) const {
    if (!std::isfinite(norms.residual)) return INFINITY;
    return fmin(fmax(norms.residual / b_norm, norms.weighted / b_weighted), 1e300);
  }

  SPARSED_HOST_DEVICE SolveStatus StatusShortOfTarget(const CgNorms& norms, double now) const {
    if (!std::isfinite(norms.residual) || !std::isfinite(b_norm)) return SolveStatus::kNotFinite;
    if (status != SolveStatus::kRunning) return status;
    if (iterations == max_iterations) return SolveStatus::kIterationLimit;
    if (cycles > 0 && loads_null_space()) return SolveStatus::kNotPositiveDefinite;
    if (cycles <= 1 || now <= kMinProgress * misfit) return SolveStatus::kRunning;
    return HasSettled(norms) ? SolveStatus::kConverged : SolveStatus::kStagnated;
  }

  // A later cycle solves for the error of x, as in iterative refinement. If that is small, only the
  // rounding of x keeps the residual up.
  SPARSED_HOST_DEVICE bool HasSettled(const CgNorms& norms) const {
    if (norms.residual <= target) return norms.from_best <= root_epsilon * norms.x;
    return may_settle && norms.from_best <= tolerance() * norms.x &&
           norms.residual <= kMaxSettledResidual * b_norm;
  }

  SPARSED_HOST_DEVICE void BeginCycle() {
    // A first cycle that went on saving to its end has not drifted.
    const bool is_best = cycles == 0 || saving || misfit <= best_misfit;
    best = is_best ? CgBest::kSave : CgBest::kLeave;
    if (is_best) best_misfit = misfit;
    phase = CgPhase::kRestart;
    saving = ++cycles == 1;

    // Below epsilon times its start, the carried residual says nothing about the true one. A later
    // cycle aims past the target, so that only rounding can keep it from making progress.
    const double goal = cycles == 1 ? fmax(tolerance() / misfit, root_epsilon * root_epsilon)
                                    : fmax(tolerance() / misfit / 2, root_epsilon);
    aim = goal * goal;
    // With a preconditioner z is about W r, and the scale lies between the two.
    const double shift = preconditioned ? std::trunc((logb(weighted) - logb(residual)) / 2) : 0;
    const double max_shift = root_epsilon < 1e-6 ? 400 : 50;
    const double exponent = logb(residual) + fmin(fmax(shift, -max_shift), max_shift);
    scale = std::ldexp(1.0, static_cast<int>(fmin(fmax(exponent, -1000.0), 1000.0)));
    const double factor = scale / residual * (fmin(residual / b_norm, misfit) / misfit);
    squares_factor = factor * factor;
    weighted_factor = scale / weighted * (fmin(weighted / b_weighted, misfit) / misfit);
  }

  SPARSED_HOST_DEVICE void End() {
    // Each iteration lowers the error of a positive definite system though the residual may rise,
    // above all at first. So one that merely ran out keeps its last iterate unless that is far
    // worse.
    const bool ran_out = status == SolveStatus::kIterationLimit && !swapped;
    // So does one that has solved for all of b but its mean.
    const bool trusted = ran_out || (loads_null_space() && !swapped);
    const double margin = !trusted ? 1 : ran_out && cycles == 1 && saved_squared == 1 ? 1000 : 10;
    const bool swaps =
        status != SolveStatus::kConverged && cycles > 0 && margin * best_misfit < misfit;
    best = swaps ? CgBest::kSwap : CgBest::kLeave;
    phase = swaps ? CgPhase::kCheck : CgPhase::kDone;
    if (!swaps) return;
    // The saved misfit may have been a carried one. If it proves worse, the next check swaps back.
    best_misfit = misfit;
    swapped = true;
  }
};

}  // namespace sparsed
