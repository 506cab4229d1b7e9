// Makes block-sparse matrices that every kernel can trust. Each function gives the same bits for
// the same inputs. Those that make a pattern wait for the stream, and refuse a block size that is
// not IsBlockSize, a type that is not IsBlockType, and more than kMaxBlocks blocks.
#pragma once

#include "kernels/runtime/device.h"
#include "kernels/sparse/bsr.h"

namespace sparsed {

// The checks that need no arrays, for a caller that wants to refuse a matrix before it has them.
absl::Status CheckBsrShape(int64_t rows, int64_t columns, int64_t block_size, int64_t blocks = 0);

// Checks every offset and index, sorts the blocks by row and column, and merges duplicates, as
// Assemble does for entries. The map is the identity if and only if no block moved.
absl::StatusOr<BsrAssembly> AssembleBsr(const RawBsrPattern& raw, Stream& stream);

// The stored values for `raw_values`, which hold one row-major block for each raw block; the caller
// checks their number against a map that is not the identity. Duplicates are summed from left to
// right in f32 and rounded once, and the padding becomes zero. `raw_values` never changes, and is
// shared if the map is the identity and the pattern has no padding. Does not wait.
absl::StatusOr<DeviceArray> MapBlockValues(const BsrPattern& pattern, const EntryMap& map,
                                           const DeviceArray& raw_values, Stream& stream);

// The blocks of the row-major `dense` that hold anything but zeros, NaN included, in its type.
absl::StatusOr<Bsr> BsrFromDense(const DeviceArray& dense, int64_t rows, int64_t columns,
                                 int64_t block_size, Stream& stream);

// The blocks that hold an entry, even an explicit zero, with the values rounded to `dtype`.
absl::StatusOr<Bsr> BsrFromCsr(const Csr& matrix, int64_t block_size, DType dtype, Stream& stream);

// Row-major, rows x columns. Does not wait.
absl::StatusOr<DeviceArray> BsrToDense(const Bsr& matrix, Stream& stream);

// The transpose, with each block transposed. Products need none: they take `transpose`.
absl::StatusOr<Bsr> Transpose(const Bsr& matrix, Stream& stream);

}  // namespace sparsed
