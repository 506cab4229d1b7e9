// Operations that rearrange sparse matrices. Each allocates its result and gives the same bits for
// the same inputs. Those that return a matrix wait for the stream, to learn its size.
#pragma once

#include "kernels/runtime/portable_kernel.h"
#include "kernels/sparse/bsr.h"
#include "kernels/sparse/selection.h"

namespace sparsed {

// alpha * a + beta * b, on the union of their patterns. They have one shape and type.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<Csr>, Add,
                        (double alpha, const Csr& a, double beta, const Csr& b, Stream& stream),
                        (alpha, a, beta, b, stream));

// a * b entry by entry, where that is not zero. They have one shape and type.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<Csr>, MultiplyEntries,
                        (const Csr& a, const Csr& b, Stream& stream), (a, b, stream));

// The value of each entry (i, j) times factors[i * row_stride + j * column_stride].
SPARSED_PORTABLE_KERNEL(absl::StatusOr<DeviceArray>, ScaleEntries,
                        (const Csr& a, const DeviceArray& factors, int64_t row_stride,
                         int64_t column_stride, Stream& stream),
                        (a, factors, row_stride, column_stride, stream));

SPARSED_PORTABLE_KERNEL(absl::StatusOr<Csr>, Select,
                        (const Csr& a, const Selection& selection, Stream& stream),
                        (a, selection, stream));

// The first row in which two patterns of one shape differ, or the number of rows. Waits.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<int64_t>, FindDifferentRow,
                        (const CsrPattern& a, const CsrPattern& b, Stream& stream), (a, b, stream));

// The square blocks along the diagonal, row-major. The identity fills the last one where it reaches
// past the diagonal's end.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<DeviceArray>, DiagonalBlocks,
                        (const Csr& a, int64_t block_size, Stream& stream),
                        (a, block_size, stream));

// How many entries fall in each cell of a grid of `rows` by `columns`, as f64. A pattern whose
// block size is zero is plain CSR. Entry (i, j) falls in cell (i * rows / a.rows, j * columns /
// a.columns).
SPARSED_PORTABLE_KERNEL(absl::StatusOr<DeviceArray>, CountEntries,
                        (const BsrPattern& a, int64_t rows, int64_t columns, Stream& stream),
                        (a, rows, columns, stream));

}  // namespace sparsed
