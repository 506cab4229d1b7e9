// Chooses the entries that a factorisation puts on the diagonal, and scales the matrix.
#pragma once

#include <vector>

#include "kernels/solvers/direct/host_matrix.h"

namespace sparsed::direct {

struct Matching {
  int64_t bytes() const {
    return 4 * (std::ssize(row_of) + std::ssize(row_exponents) + std::ssize(column_exponents) +
                std::ssize(unused));
  }

  // The row that each column is matched to. Empty if the matrix is singular whatever its values.
  std::vector<int32_t> row_of;
  bool singular = false;
  // Scaled by these powers of two, matched entries are about one, and no other is much larger.
  std::vector<int32_t> row_exponents, column_exponents;
  // The unknowns whose row and column hold only zeros. Each is factored with a one on the diagonal.
  std::vector<int32_t> unused;
  // Of `row_of` and `unused`: all that an Ordering takes from the values.
  uint64_t fingerprint = 0;
};

// Keeps a diagonal that is heavy enough. Otherwise it finds the matching with the largest product
// of magnitudes, by shortest augmenting paths (Duff and Koster, SIAM J. Matrix Anal. Appl. 2001).
// The entries are finite.
absl::StatusOr<Matching> Match(const HostMatrix& a, Checkpoint checkpoint);

}  // namespace sparsed::direct
