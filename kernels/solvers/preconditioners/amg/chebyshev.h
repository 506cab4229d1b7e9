// The extreme eigenvalues of a level, and the smoother that they call for.
#pragma once

#include <vector>

#include "kernels/solvers/preconditioners/amg/kernels.h"

namespace sparsed::amg {

// Estimates from within the spectrum.
struct RitzValues {
  double smallest = 0;
  double largest = 0;
};
RitzValues ExtremesOf(const Tridiagonal& t);

// The weights of `degree` steps x += weight * (b - A x) that together damp the error most on the
// upper part of a spectrum that ends at `high`. No error grows, even somewhat past that.
std::vector<double> ChebyshevWeights(int degree, double high);

}  // namespace sparsed::amg
