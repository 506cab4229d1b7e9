// Parts of a sparse matrix. Each function allocates its result, and those that return a matrix wait
// for the stream.
#pragma once

#include "kernels/primitives/sort.h"
#include "kernels/runtime/portable_kernel.h"
#include "kernels/sparse/indices.h"

namespace sparsed {

struct IndexFacts {
  int64_t first_outside;  // The number of indices if none is.
  bool rising;
};

// Whether the indices are from `lowest` to below their extent. It follows none of them. Waits.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<IndexFacts>, InspectIndices,
                        (const Indices& indices, int64_t lowest, Stream& stream),
                        (indices, lowest, stream));

// The indices as sorted keys, with their positions as values.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<Pairs>, SortIndices,
                        (const Indices& indices, Stream& stream), (indices, stream));

// There are at most kMaxDimension indices, as for TakeColumns.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<Csr>, TakeRows,
                        (const Csr& a, const Indices& rows, Stream& stream), (a, rows, stream));

SPARSED_PORTABLE_KERNEL(absl::StatusOr<Csr>, TakeColumns,
                        (const Csr& a, const Indices& columns, Stream& stream),
                        (a, columns, stream));

// a[rows[i], columns[i]] for each i, which is zero where there is no entry.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<DeviceArray>, TakeElements,
                        (const Csr& a, const Indices& rows, const Indices& columns, Stream& stream),
                        (a, rows, columns, stream));

// In a row of up to this many entries, each finds its place in SortRows by counting the lower
// columns. Longer rows take a radix sort, and 32 bytes an entry.
inline constexpr int64_t kLongestCountedRow = 128;

// Sorts each row by column. The columns of a row are distinct, in any order.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<Csr>, SortRows, (const Csr& a, Stream& stream), (a, stream));

}  // namespace sparsed
