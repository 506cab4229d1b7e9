// The kernels that rearrange sparse matrices. kernels/ops/sparse.h has their contracts, and
// allocates `result`.
#pragma once

#include "kernels/runtime/dispatch.h"
#include "kernels/sparse/bsr.h"
#include "kernels/sparse/selection.h"

namespace sparsed {

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

absl::StatusOr<Csr> Add(double alpha, const Csr& a, double beta, const Csr& b, Stream& stream);
absl::StatusOr<Csr> Select(const Csr& a, const Selection& selection, Stream& stream);
absl::StatusOr<int64_t> FindDifferentRow(const CsrPattern& a, const CsrPattern& b, Stream& stream);
absl::Status DiagonalBlocks(const Csr& a, int64_t block_size, const DeviceArray& result,
                            Stream& stream);
absl::Status CountEntries(const BsrPattern& a, int64_t rows, int64_t columns,
                          const DeviceArray& result, Stream& stream);

)
// clang-format on

}  // namespace sparsed
