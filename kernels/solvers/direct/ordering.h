// The order in which a factorisation eliminates the unknowns, and the size that this gives it.
#pragma once

#include <vector>

#include "kernels/solvers/direct/matching.h"

namespace sparsed::direct {

// It serves any matrix on the same pattern whose Matching has the same fingerprint.
struct Ordering {
  int64_t bytes() const { return 4 * std::ssize(place_of); }
  int64_t factor_bytes() const;

  // Of each row, and of the column that is matched to it.
  std::vector<int32_t> place_of;
  // If so, the sizes bound those under any choice of pivots. Otherwise they are exact for pivots on
  // the diagonal, and others may add to them.
  bool allows_any_pivot = false;
  double factor_entries = 0;
  double factor_flops = 0;
};

// Approximate minimum degree on B + B^T, where B has the matched entries on its diagonal. If the
// matching has moved entries, and an ordering of B^T B costs little more, it takes that.
absl::StatusOr<Ordering> Order(const HostMatrix& a, const Matching& matching);

// A sparse matrix by columns, whose rows rise within each.
struct Columns {
  std::vector<int32_t> offsets, rows;
  std::vector<double> values;
};
// B, scaled, with its rows and columns at `place_of`. Empty leaves them where they are.
Columns Arrange(const HostMatrix& a, const Matching& matching, std::span<const int32_t> place_of);

}  // namespace sparsed::direct
