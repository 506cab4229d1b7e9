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

// It follows none of them. Waits.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<IndexFacts>, InspectIndices,
                        (const Indices& indices, Stream& stream), (indices, stream));

// The indices as sorted keys, with their positions as values.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<Pairs>, SortIndices,
                        (const Indices& indices, Stream& stream), (indices, stream));

// These two take up to kMaxDimension indices, which need not have been checked: that would cost a
// wait of its own. If one is outside, they read nothing through it, and fail with OUT_OF_RANGE.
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

// Sorts each row by column. The columns of a row are distinct, in any order. It waits only if a row
// may be long, given that none has more than `longest` entries.
SPARSED_PORTABLE_KERNEL(absl::StatusOr<Csr>, SortRows,
                        (const Csr& a, int64_t longest, Stream& stream), (a, longest, stream));

}  // namespace sparsed
