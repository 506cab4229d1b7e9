// The kernels that analyse a square matrix before it is solved with.
#pragma once

#include "kernels/runtime/dispatch.h"
#include "kernels/solvers/linear_operator.h"
#include "kernels/sparse/csr.h"

namespace sparsed {

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

// Fills Preconditioner::weights, negative where the diagonal entry is no good pivot.
absl::StatusOr<DiagonalSummary> WeighRows(const Csr& a, const DeviceArray& weights, Stream& stream);
// Puts a one on the diagonal of the blocks in each row whose weight is zero.
absl::Status FillEmptyRows(const DeviceArray& blocks, int block_size, const DeviceArray& weights,
                           Stream& stream);
// `result` gets an Asymmetry, which lies on the diagonal if there is none.
absl::Status FindAsymmetry(const Csr& a, const DeviceArray& result, Stream& stream);

)
// clang-format on

}  // namespace sparsed
