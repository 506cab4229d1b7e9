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

// Fills RowWeights::weights. The summary is of the shard's own rows, counted from its first.
absl::StatusOr<DiagonalSummary> WeighRows(const Shard& a, const DeviceArray& weights,
                                          Stream& stream);
// `result` gets an Asymmetry, which lies on the diagonal if there is none. `mirror` is the shard's
// MirrorBorder, and the other two arrays are extended.
absl::Status FindAsymmetry(const Shard& a, const Csr& mirror, const DeviceArray& diagonal,
                           const DeviceArray& kinds, const DeviceArray& result, Stream& stream);
// `result` gets those columns of `array`, in f64.
absl::Status WidenColumns(const DeviceArray& array, const ColumnRange& columns,
                          const DeviceArray& result, Stream& stream);

// portable/row_structure.cc has the kernels of row_structure.h, with the same contracts. But the
// counts and the margin of the first are those of the shard's own rows.
absl::StatusOr<RowStructure> ClassifyRows(const Shard& a, const Csr& mirror,
                                          const GhostExchange& halo, Stream& stream);
absl::Status MeetIdentityRows(const Csr& a, const RowStructure& rows, const DeviceArray& b,
                              const DeviceArray& x, Stream& stream);
absl::StatusOr<DeviceArray> LeadingBlock(const Shard& a, const RowStructure& rows, Stream& stream);
// z = sign * z on the leading rows, and inverse_diagonal * r on the others.
absl::Status CompleteOtherRows(const DeviceArray& kinds, const DeviceArray& inverse_diagonal,
                               int sign, const DeviceArray& r, const DeviceArray& z, int width,
                               Stream& stream);

)
// clang-format on

}  // namespace sparsed
