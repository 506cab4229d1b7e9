// The kernels that build and rearrange block-sparse matrices.
#pragma once

#include "kernels/runtime/dispatch.h"
#include "kernels/sparse/bsr.h"

namespace sparsed {

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

// The caller allocates each array that is filled. Dense matrices are row-major, and values change
// type by rounding to nearest.

// Which blocks of `dense` hold anything but zeros. The offsets are valid for up to 2^31 - 1 blocks.
// Waits for the stream.
absl::StatusOr<CsrPattern> NonzeroBlocks(const DeviceArray& dense, int64_t rows, int64_t columns,
                                         int block_size, Stream& stream);

// The block row and block column of each entry, as i32.
absl::Status BlocksOfEntries(const CsrPattern& pattern, int block_size, const DeviceArray& rows,
                             const DeviceArray& columns, Stream& stream);

// Each fills all of `to`. From a Csr, `to` has a block for each entry.
absl::Status CopyEntries(const Csr& from, const Bsr& to, Stream& stream);
absl::Status CopyFromDense(const DeviceArray& dense, const Bsr& to, Stream& stream);
absl::Status CopyToDense(const Bsr& from, const DeviceArray& dense, Stream& stream);

// Applies a map of whole blocks, and transposes each block if asked.
absl::Status MapBlocks(const EntryMap& map, const DeviceArray& raw_values, bool transpose,
                       const Bsr& to, Stream& stream);

absl::Status ZeroPadding(const BsrPattern& pattern, const DeviceArray& values, Stream& stream);

)
// clang-format on

}  // namespace sparsed
