// The kernels that analyse a square matrix before it is solved with.
#pragma once

#include "kernels/runtime/dispatch.h"
#include "kernels/solvers/linear_system.h"
#include "kernels/solvers/row_structure.h"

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
absl::Status FindAsymmetry(const Csr& a, const DeviceArray& kinds, const DeviceArray& result,
                           Stream& stream);

// portable/row_structure.cc has the kernels of row_structure.h, with the same contracts.
absl::StatusOr<RowStructure> ClassifyRows(const Csr& a, Stream& stream);
absl::Status MeetIdentityRows(const Csr& a, const RowStructure& rows, const DeviceArray& b,
                              const DeviceArray& x, Stream& stream);
absl::StatusOr<DeviceArray> LeadingBlock(const Csr& a, const RowStructure& rows, Stream& stream);
// z = sign * z on the leading rows, and inverse_diagonal * r on the others.
absl::Status CompleteOtherRows(const DeviceArray& kinds, const DeviceArray& inverse_diagonal,
                               int sign, const DeviceArray& r, const DeviceArray& z, int width,
                               Stream& stream);

)
// clang-format on

}  // namespace sparsed
