// The scalars of conjugate gradient for one right-hand side, and every decision that is made from
// them. Each backend and kernel runs this code, on the device.
//
// A solve is a series of cycles. Each starts from the true residual b - A x, iterates until the
// residual that it carries has fallen far enough, and ends in a check of the true one. Only a check
// can end the solve, and most solves take one cycle.
#pragma once

#include <cmath>
#include <cstdint>

#include "kernels/core/host_device.h"

namespace sparsed {

// With the numbers and meanings of sparsed.v1.SolveStatus.
enum class CgStatus : int32_t {
  kRunning,
  kConverged,
  kIterationLimit,
  kStagnated,
  kNotPositiveDefinite,
  kNotFinite,
};

// What the right-hand side needs next.
enum class CgPhase : int32_t { kCheck, kRestart, kIterate, kDone };

struct CgState {
  // A cycle that leaves more than this share of the true residual has met the type's precision.
  static constexpr double kLeastProgress = 0.9;

  // Given ||b - A x||, ends the solve or asks for a restart. `epsilon` is that of the vectors.
  SPARSED_HOST_DEVICE void Check(double norm, double epsilon) {
    if (!std::isfinite(norm) || !std::isfinite(b_norm)) {
      status = CgStatus::kNotFinite;
    } else if (norm <= target) {
      status = CgStatus::kConverged;
    } else if (status == CgStatus::kRunning && iterations == max_iterations) {
      status = CgStatus::kIterationLimit;
    } else if (status == CgStatus::kRunning && cycles > 1 && norm > kLeastProgress * residual) {
      status = CgStatus::kStagnated;
    }
    residual = norm;
    phase = status == CgStatus::kRunning ? CgPhase::kRestart : CgPhase::kDone;
    if (phase == CgPhase::kDone) return;

    // Below epsilon times its start, the carried residual says nothing about the true one. A later
    // cycle aims past the target, so that only rounding can keep it from making progress.
    const double goal =
        ++cycles == 1 ? fmax(target, epsilon * norm) : fmax(target / 2, std::sqrt(epsilon) * norm);
    scale = std::ldexp(1.0, static_cast<int>(fmin(fmax(std::ilogb(norm), -1000.0), 1000.0)));
    aim = (goal / scale) * (goal / scale);
  }

  // Given r . r and r . z for the cycle's first residual, where z is r preconditioned.
  SPARSED_HOST_DEVICE void Restart(double r_r, double r_z) {
    phase = CgPhase::kIterate;
    squares = r_r;
    rho = r_z;
    RequirePositive(r_z);
  }

  // Given p . A p, sets alpha: to zero if there is no step to take.
  SPARSED_HOST_DEVICE void ChooseStep(double curvature) {
    if (phase == CgPhase::kIterate) RequirePositive(curvature);
    alpha = phase == CgPhase::kIterate ? rho / curvature : 0;
  }

  // Given r . r and r . z after the step, sets beta.
  SPARSED_HOST_DEVICE void EndIteration(double r_r, double r_z) {
    beta = r_z / rho;
    squares = r_r;
    rho = r_z;
    if (++iterations == max_iterations || r_r <= aim) {
      phase = CgPhase::kCheck;
    } else {
      RequirePositive(r_z);
    }
  }

  SPARSED_HOST_DEVICE void RequirePositive(double product) {
    if (product > 0 && std::isfinite(product)) return;
    status = std::isfinite(product) ? CgStatus::kNotPositiveDefinite : CgStatus::kNotFinite;
    phase = CgPhase::kCheck;
  }

  // x + alpha * p in the units of x, for alpha as it is rounded to update r.
  template <typename T>
  SPARSED_HOST_DEVICE T Stepped(T x, T p) const {
    return static_cast<T>(x + static_cast<T>(alpha) * scale * p);
  }

  // The norm of the residual that the iteration carries.
  SPARSED_HOST_DEVICE double carried() const { return std::sqrt(squares) * scale; }

  CgPhase phase = CgPhase::kCheck;
  CgStatus status = CgStatus::kRunning;  // Until kDone, why the iteration cannot go on.
  int32_t iterations = 0;
  int32_t max_iterations = 0;
  int32_t cycles = 0;
  double b_norm = 0;
  double target = 0;
  double residual = 0;  // The true one, at the last check.

  // r, z, p and q are held divided by this power of two, so that a cycle starts with ||r|| near 1
  // whatever the size of b. The rest is in those units.
  double scale = 1;
  double aim = 0;      // The r . r at which the cycle ends.
  double squares = 0;  // r . r
  double rho = 0;      // r . z
  double alpha = 0;
  double beta = 0;
};

}  // namespace sparsed
