// The scalars of conjugate gradient for one right-hand side, and every decision that is made from
// them. Each backend and kernel runs this code, on the device.
//
// A solve is a series of cycles. Each starts from the true residual b - A x, iterates until the
// residual that it carries has fallen far enough, and ends in a check of the true one. Only a check
// can end the solve, and most solves take one cycle.
//
// If b is not in the range of a singular A, x passes close to a solution and then drifts away along
// the null space. So a second vector keeps the best iterate, which a solve that fails returns. A
// null space that is known to hold the constant vector is also projected out of b and x.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/solvers/convergence.h"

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
    RequireSign(r_z, negative && preconditioned);
  }

  // Given p . A p, sets alpha: to zero if there is no step to take.
  SPARSED_HOST_DEVICE void ChooseStep(double curvature) {
    if (phase == CgPhase::kIterate) RequireSign(curvature, negative);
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
      RequireSign(r_z, negative && preconditioned);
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
  bool preconditioned = false;
  bool negative = false;  // Whether A and its preconditioner are negative definite.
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

  SPARSED_HOST_DEVICE void RequireSign(double product, bool below_zero) {
    if ((below_zero ? product < 0 : product > 0) && std::isfinite(product)) return;
    status = std::isfinite(product) ? SolveStatus::kNotPositiveDefinite : SolveStatus::kNotFinite;
    phase = CgPhase::kCheck;
  }
};

struct CgState : CgCycle, Convergence {
  // Ends the solve, asks for a restart, or swaps in the best iterate and asks for another check.
  SPARSED_HOST_DEVICE void Check(const CheckedNorms& norms) {
    if (cycles == 1 && !swapped) {
      best_misfit = fmax(std::sqrt(saved_squared) * misfit, b_constant / b_norm);
    }
    const double now = MisfitOf(norms);
    if (MeetsTarget(norms)) {
      status = SolveStatus::kConverged;
    } else if (!swapped) {
      status = StatusShortOfTarget(norms, now);
    }
    residual = norms.residual;
    weighted = norms.weighted;
    misfit = now;
    status == SolveStatus::kRunning ? BeginCycle() : End();
  }

  SPARSED_HOST_DEVICE double carried_misfit() const { return std::sqrt(misfit_squared) * misfit; }

  // Whether no x can meet the target, since A has the constant vector in its null space.
  SPARSED_HOST_DEVICE bool loads_null_space() const { return b_constant > target; }

  bool swapped = false;  // The solve has failed, and the best iterate has been tried.
  int32_t cycles = 0;
  // If A has the constant vector in its null space: the mean of b, which no cycle solves for, and
  // the norm of that part of b.
  double b_mean = 0;
  double b_constant = 0;
  double guess_mean = 0;  // Which x keeps.
  // On their way from one pass to the next: what to take off a vector, and a new residual's sums.
  double offset = 0;
  double r_r = 0;
  double w_w = 0;
  double best_misfit = 0;  // Of the saved iterate. If an iteration saved it, as carried.

 private:
  SPARSED_HOST_DEVICE SolveStatus StatusShortOfTarget(const CheckedNorms& norms, double now) const {
    if (!std::isfinite(norms.residual) || !std::isfinite(b_norm)) return SolveStatus::kNotFinite;
    if (status != SolveStatus::kRunning) return status;
    if (iterations == max_iterations) return SolveStatus::kIterationLimit;
    if (cycles > 0 && loads_null_space()) return SolveStatus::kSingular;
    if (cycles <= 1 || now <= kMinProgress * misfit) return SolveStatus::kRunning;
    return HasSettled(norms, root_epsilon) ? SolveStatus::kConverged : SolveStatus::kStagnated;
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
    scale = ResidualScale(preconditioned, root_epsilon);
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
