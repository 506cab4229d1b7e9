// A convergence curve as text.
#pragma once

#include <span>
#include <string>

namespace sparsed::cli {

// Lines that plot residuals[i] over the iteration i, on a logarithmic scale. A residual of zero
// lies at the bottom, and one that is not finite is left out.
std::string DrawCurve(std::span<const double> residuals);

}  // namespace sparsed::cli
