// The kernels that analyse a square matrix before it is solved with.
#pragma once

#include "kernels/runtime/dispatch.h"
#include "kernels/solvers/linear_system.h"

namespace sparsed {

// The first row of each kind, or the number of rows.
struct DiagonalSummary {
  int64_t not_positive;  // Of those that are not empty.
  int64_t empty;
  int64_t unlike_first;
  // As in RowWeights.
  double first;
  double largest_sum;
  double smallest_margin;
};

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

// Fills RowWeights::weights.
absl::StatusOr<DiagonalSummary> WeighRows(const Csr& a, const DeviceArray& weights, Stream& stream);
// `result` gets an Asymmetry, which lies on the diagonal if there is none.
absl::Status FindAsymmetry(const Csr& a, const DeviceArray& result, Stream& stream);

)
// clang-format on

}  // namespace sparsed
