// Walks a sparse matrix in the order it is stored, whatever its format.
#pragma once

#include <algorithm>
#include <cstdint>

#include "client/formats/check.h"
#include "kernels/core/host_object.h"

namespace sparsed::formats {

// Calls visit(entry, row, column) for each entry in [begin, end). `matrix` has passed Check.
template <typename Visitor>
void ForEachEntry(const HostSparse& matrix, int64_t begin, int64_t end, Visitor visit) {
  const bool by_row = matrix.format == SparseFormat::kCsr;
  const bool by_column = matrix.format == SparseFormat::kCsc;
  int64_t line = 0;
  if (by_row || by_column) {
    line = VisitIndex(matrix.offsets.dtype(), [&]<typename Offset>(Offset) -> int64_t {
      const auto offsets = matrix.offsets.As<Offset>();
      return std::upper_bound(offsets.begin(), offsets.end(), begin) - offsets.begin() - 1;
    });
  }
  for (int64_t entry = begin; entry < end; ++entry) {
    while ((by_row || by_column) && IndexAt(matrix.offsets, line + 1) <= entry) ++line;
    visit(entry, by_row ? line : IndexAt(matrix.row_indices, entry),
          by_column ? line : IndexAt(matrix.column_indices, entry));
  }
}

}  // namespace sparsed::formats
