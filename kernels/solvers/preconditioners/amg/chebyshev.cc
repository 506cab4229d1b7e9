#include "kernels/solvers/preconditioners/amg/chebyshev.h"

#include <algorithm>
#include <cmath>
#include <numbers>

namespace sparsed::amg {
namespace {

// Sturm's count of the eigenvalues below `shift`.
int CountBelow(const Tridiagonal& t, double shift) {
  int count = 0;
  double pivot = 1;
  for (int i = 0; i < t.steps; ++i) {
    pivot = t.diagonal[i] - shift - (i == 0 ? 0 : t.norms[i] * t.norms[i] / pivot);
    if (pivot < 0) ++count;
  }
  return count;
}

double Eigenvalue(const Tridiagonal& t, int index) {
  double low = 0;
  double high = 0;
  for (int i = 0; i < t.steps; ++i) high += std::fabs(t.diagonal[i]);
  for (int i = 0; i < 30; ++i) {
    const double middle = (low + high) / 2;
    (CountBelow(t, middle) > index ? high : low) = middle;
  }
  return high;
}

}  // namespace

RitzValues ExtremesOf(const Tridiagonal& t) {
  return {Eigenvalue(t, 0), Eigenvalue(t, t.steps - 1)};
}

std::vector<double> ChebyshevWeights(int degree, double high) {
  const double low = SmoothedShare(degree) * high;
  std::vector<double> weights;
  // Roots from either end in turn, so that no partial product is large.
  for (int i = 0; i < degree; ++i) {
    const int root = i % 2 == 0 ? i / 2 : degree - 1 - i / 2;
    const double place = std::cos(std::numbers::pi * (root + 0.5) / degree);
    weights.push_back(2 / (high + low + (high - low) * place));
  }
  return weights;
}

}  // namespace sparsed::amg
