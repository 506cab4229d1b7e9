// The kernels of the preconditioners.
#pragma once

#include "kernels/runtime/dispatch.h"
#include "kernels/solvers/preconditioners/block_jacobi.h"

namespace sparsed {

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

// Puts a one on the diagonal of the blocks in each row whose weight is zero.
absl::Status FillEmptyRows(const DeviceArray& blocks, int block_size, const DeviceArray& weights,
                           Stream& stream);
// Replaces each row-major block by its inverse, column by column.
absl::Status InvertBlocks(const DeviceArray& blocks, int block_size,
                          const DeviceArray& inverse_diagonal, Stream& stream);
absl::Status ApplyBlockJacobi(const BlockJacobi& blocks, const DeviceArray& x,
                              const DeviceArray& result, int width, Stream& stream);

)
// clang-format on

}  // namespace sparsed
