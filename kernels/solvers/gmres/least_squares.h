// The small dense problem of GMRES for one right-hand side. This runs on the device, in one thread.
#pragma once

#include "kernels/solvers/restarted/state.h"

namespace sparsed::gmres {

// The arrays of one right-hand side, within `Size(restart)` numbers.
struct Arrays {
  static constexpr int64_t Size(int64_t restart) { return (restart + 4) * (restart + 1); }

  SPARSED_HOST_DEVICE Arrays(double* memory, int restart)
      : stride(restart + 1),
        coefficients(memory),
        cosines(memory + stride),
        sines(cosines + stride),
        rotated(sines + stride),
        triangle(rotated + stride) {}

  SPARSED_HOST_DEVICE double* Column(int step) const { return triangle + step * stride; }

  int64_t stride;
  double* coefficients;  // Of the combination of vectors that a pass forms next.
  double *cosines, *sines;
  double* rotated;   // The first unit vector under the rotations.
  double* triangle;  // Arnoldi's Hessenberg matrix under them, column by column.
};

struct State : CycleState {
  // Gram-Schmidt is repeated once the basis may have lost this much of its orthogonality. Less
  // changes the residual that is minimised by as little.
  static constexpr double kMaxLoss = 1e-3;

  // After a pass of Gram-Schmidt has left a new vector with this norm.
  SPARSED_HOST_DEVICE void Orthogonalised(const Arrays& arrays, double norm, int restart) {
    double* column = arrays.Column(steps);
    double squares = norm * norm;
    for (int k = 0; k <= steps; ++k) {
      column[k] = (repeats ? column[k] : 0) + arrays.coefficients[k];
      squares += column[k] * column[k];
    }
    const double before = sqrt(squares);
    // Cancellation magnifies what the earlier vectors have lost.
    const double magnified = fmax(loss, epsilon()) * before / norm;
    repeats = !repeats && norm > 0 && magnified > kMaxLoss;
    if (repeats) return;
    if (magnified <= kMaxLoss) loss = magnified;
    largest = fmax(largest, before);
    Rotate(arrays, norm);
    if (iterates() && steps == restart) EndCycle(CycleEnd::kFull);
    if (!iterates()) SolveTriangle(arrays);
  }

  int32_t steps;  // The columns of the triangle.
  bool repeats;   // Whether the new vector is due for its second pass.
  double loss;
  double largest;       // Of the norms of the Hessenberg matrix's columns.
  double inverse_norm;  // Of the newest vector.

 private:
  SPARSED_HOST_DEVICE void Rotate(const Arrays& arrays, double norm) {
    double* column = arrays.Column(steps);
    double last = column[0];
    for (int k = 0; k < steps; ++k) {
      const double next = column[k + 1];
      column[k] = arrays.cosines[k] * last + arrays.sines[k] * next;
      last = arrays.cosines[k] * next - arrays.sines[k] * last;
    }
    const double pivot = hypot(last, norm);
    if (!std::isfinite(pivot) || !std::isfinite(largest)) return EndCycle(CycleEnd::kBrokeDown);
    if (pivot <= 4 * epsilon() * largest) return EndCycle(CycleEnd::kLeastSquares);
    const double rest = steps == 0 ? 1 : arrays.rotated[steps];
    column[steps] = pivot;
    arrays.cosines[steps] = last / pivot;
    arrays.sines[steps] = norm / pivot;
    arrays.rotated[steps] = last / pivot * rest;
    arrays.rotated[++steps] = -norm / pivot * rest;
    inverse_norm = 1 / norm;
    ++iterations;
    // Only the norm that it minimises is known, so the other is taken to fall alike.
    const double share = std::fabs(arrays.rotated[steps]);
    Carry(share, share);
    StopAtLimit();
  }

  SPARSED_HOST_DEVICE void SolveTriangle(const Arrays& arrays) const {
    for (int i = steps - 1; i >= 0; --i) {
      double sum = arrays.rotated[i];
      for (int k = i + 1; k < steps; ++k) sum -= arrays.Column(k)[i] * arrays.coefficients[k];
      arrays.coefficients[i] = sum / arrays.Column(i)[i];
    }
  }
};

}  // namespace sparsed::gmres
