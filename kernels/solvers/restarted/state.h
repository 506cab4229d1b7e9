// The scalars of a restarted method for one right-hand side, and the decisions that all such
// methods share. This runs on the device.
//
// A solve is a series of cycles. In each, the method solves A d = r for the true residual r, until
// the residual that it carries has fallen far enough or it cannot go on. Then d is added to x, and
// a check of the new true residual ends the solve or starts another cycle.
#pragma once

#include <cstdint>

#include "kernels/solvers/convergence.h"

namespace sparsed {

enum class CyclePhase : int32_t { kCheck, kIterate, kDone };

enum class CycleEnd : int32_t {
  kMetAim,
  kFull,          // It has had all the iterations that a cycle can hold.
  kBrokeDown,     // A division by zero lay ahead.
  kLeastSquares,  // A nearly annihilates what is left of the residual.
};

// What is known of A beforehand.
enum class Singularity : int32_t { kUnknown, kToWorkingPrecision, kExact };

// What the pass after a check does with x and the best iterate.
enum class BestAction : int32_t { kLeave, kSave, kRestore };

struct CycleState : Convergence {
  // The solve ends once so many cycles in a row have gained nothing.
  static constexpr int kMaxIdleCycles = 2;
  // A full cycle may be slow, and has gained nothing only if it leaves more than this share.
  static constexpr double kMinFullProgress = 0.999;
  // A cycle minimises ||W r|| if that has so much further to fall than ||r||.
  static constexpr double kMaxImbalance = 1000;
  // x has drifted along a null space if its rounding alone leaves a misfit of this size.
  static constexpr double kMaxRoundingMisfit = 0.01;
  // How many times epsilon ||x|| rounding may leave of ||W r||.
  static constexpr double kMaxRoundingFactor = 16;

  SPARSED_HOST_DEVICE bool iterates() const { return phase == CyclePhase::kIterate; }
  SPARSED_HOST_DEVICE double epsilon() const { return root_epsilon * root_epsilon; }
  SPARSED_HOST_DEVICE double carried_misfit() const { return misfit * (iterates() ? gain : 1); }

  // The cycle's inner product weighs each row by the square of this, given its element of W. The
  // first residual has a norm of one in it.
  SPARSED_HOST_DEVICE double Metric(double weight) const {
    return by_weights ? weight * weighted_factor : plain_factor;
  }

  // Given ||r|| and ||W r|| as shares of the cycle's first. Ends the cycle if they meet its aims.
  SPARSED_HOST_DEVICE void Carry(double plain, double scaled) {
    carried = plain * residual;
    gain = by_weights ? scaled : plain;
    // Below epsilon times its start, the carried residual says nothing about the true one.
    if ((plain <= plain_aim && scaled <= weighted_aim) || gain <= epsilon()) {
      EndCycle(CycleEnd::kMetAim);
    } else if (!(gain * epsilon() < 1)) {
      EndCycle(CycleEnd::kBrokeDown);
    }
  }
  SPARSED_HOST_DEVICE void StopAtLimit() {
    if (iterates() && iterations == max_iterations) EndCycle(CycleEnd::kFull);
  }
  SPARSED_HOST_DEVICE void EndCycle(CycleEnd why) {
    phase = CyclePhase::kCheck;
    end = why;
  }

  // Ends the solve, or begins a cycle.
  SPARSED_HOST_DEVICE void Check(const CheckedNorms& norms) {
    // Then even a residual of zero may be an accident of rounding, if A is singular. Otherwise the
    // columns of A may only differ in scale.
    const double rounding = salvages ? root_epsilon : kMaxRoundingMisfit;
    const bool is_huge = cycles > 0 && !(epsilon() * norms.x <= rounding * b_weighted);
    const bool drifted = is_huge && singularity != Singularity::kUnknown;
    status = drifted              ? SolveStatus::kSingular
             : MeetsTarget(norms) ? SolveStatus::kConverged
                                  : StatusShortOfTarget(norms);
    residual = norms.residual;
    weighted = norms.weighted;
    misfit = MisfitOf(norms);
    const bool is_noise = drifted || (is_huge && misfit > kMaxSettledResidual);
    const bool is_best = cycles == 0 || status == SolveStatus::kConverged ||
                         (!is_noise && misfit < kMinFullProgress * best.misfit);
    if (is_best) best = {residual, weighted, misfit};
    status == SolveStatus::kRunning ? BeginCycle(is_best) : End(is_best);
  }

  CyclePhase phase = CyclePhase::kCheck;
  CycleEnd end = CycleEnd::kMetAim;
  SolveStatus status = SolveStatus::kRunning;
  BestAction action = BestAction::kLeave;
  Singularity singularity = Singularity::kUnknown;
  bool salvages = false;  // As in RestartedMethod.
  bool preconditioned = false;
  bool by_weights = false;
  bool met_least_squares = false;  // In one of the idle cycles.
  int32_t iterations = 0;
  int32_t max_iterations = 0;
  int32_t cycles = 0;
  int32_t idle_cycles = 0;
  double root_epsilon = 0;  // Of the vectors' type.

  // The cycle's vectors are held divided by this power of two. The factors give its first r and
  // W r a norm of one.
  double scale = 1;
  double plain_factor = 0;
  double weighted_factor = 0;
  double plain_aim = 0;
  double weighted_aim = 0;
  double gain = 1;     // The carried residual in the cycle's inner product.
  double carried = 0;  // ||r||, as carried.

 private:
  struct Norms {
    double residual = INFINITY;
    double weighted = INFINITY;
    double misfit = INFINITY;
  };

  SPARSED_HOST_DEVICE SolveStatus StatusShortOfTarget(const CheckedNorms& norms) {
    if (!std::isfinite(norms.residual) || !std::isfinite(b_norm)) return SolveStatus::kNotFinite;
    // One norm may rise while the other falls, so each is held against its least so far.
    const double share = end == CycleEnd::kFull ? kMinFullProgress : kMinProgress;
    const bool gained = cycles == 0 || norms.residual < share * least.residual ||
                        norms.weighted < share * least.weighted;
    least = {fmin(least.residual, norms.residual), fmin(least.weighted, norms.weighted)};
    idle_cycles = gained ? 0 : idle_cycles + 1;
    met_least_squares = !gained && (met_least_squares || end == CycleEnd::kLeastSquares);
    // If the carried residual fell and the true one did not, rounding is in the way.
    const bool at_precision = !gained && gain <= 0.5;
    if (at_precision && MayHaveSettled(norms) && HasSettled(norms, root_epsilon)) {
      return SolveStatus::kConverged;
    }
    if (idle_cycles < kMaxIdleCycles && iterations < max_iterations) return SolveStatus::kRunning;
    if (met_least_squares) return SolveStatus::kSingular;
    if (iterations == max_iterations) return SolveStatus::kIterationLimit;
    const bool near = least.residual <= kMaxSettledResidual * b_norm;
    return at_precision && near ? SolveStatus::kStagnated : SolveStatus::kBreakdown;
  }

  // On a singular system the carried residual may fall where the true one cannot, and a step looks
  // small beside an x that has drifted. So the residual must be small, and explained by rounding.
  SPARSED_HOST_DEVICE bool MayHaveSettled(const CheckedNorms& norms) const {
    if (norms.residual <= target) return true;
    return !salvages && norms.residual <= (root_epsilon > 1e-6 ? 1e-2 : 1e-6) * b_norm &&
           norms.weighted <= kMaxRoundingFactor * epsilon() * norms.x;
  }

  SPARSED_HOST_DEVICE void BeginCycle(bool is_best) {
    action = is_best ? BestAction::kSave : BestAction::kLeave;
    phase = CyclePhase::kIterate;
    by_weights = weighted > 0 &&
                 (residual <= target || weighted / b_weighted > kMaxImbalance * residual / b_norm);
    scale = ResidualScale(preconditioned, root_epsilon);
    plain_factor = scale / residual;
    weighted_factor = weighted > 0 ? scale / weighted : 0;
    // A cycle that follows one that met its aim goes further, so that only rounding can keep it
    // from making progress.
    const bool refines = cycles++ > 0 && end == CycleEnd::kMetAim;
    const double goal = (refines ? 0.5 : 1) * tolerance();
    const double floor = refines ? root_epsilon : 0;
    plain_aim = fmax(goal * b_norm / residual, floor);
    weighted_aim = fmax(goal * b_weighted / weighted, floor);
    gain = 1;
  }

  SPARSED_HOST_DEVICE void End(bool is_best) {
    phase = CyclePhase::kDone;
    action = is_best ? BestAction::kLeave : BestAction::kRestore;
    residual = best.residual;
    weighted = best.weighted;
    misfit = best.misfit;
    if (status == SolveStatus::kNotFinite && cycles == 0) return;
    const bool failed = status != SolveStatus::kConverged;
    if (singularity == Singularity::kExact ||
        (failed && (singularity != Singularity::kUnknown || loads_empty_row))) {
      status = SolveStatus::kSingular;
    }
  }

  Norms best;   // Of the saved iterate.
  Norms least;  // At any check.
};

}  // namespace sparsed
