#include "client/formats/check.h"

#include <string_view>

#include "kernels/core/parallel.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

absl::Status CheckOffsets(const HostArray& offsets, int64_t lines, int64_t entries) {
  if (offsets.size() != lines + 1) {
    return Invalid("there are {} offsets where the shape needs {}", offsets.size(), lines + 1);
  }
  if (!IsInteger(offsets.dtype())) return Invalid("the offsets are not integers");
  const int64_t fall = ParallelFindFirst(
      lines, [&](int64_t i) { return IndexAt(offsets, i + 1) < IndexAt(offsets, i); });
  if (fall < lines) {
    return Invalid("the offsets fall from {} to {} at position {}", IndexAt(offsets, fall),
                   IndexAt(offsets, fall + 1), fall + 1);
  }
  if (IndexAt(offsets, 0) != 0 || IndexAt(offsets, lines) != entries) {
    return Invalid("the offsets run from {} to {}, not from 0 to the {} entries",
                   IndexAt(offsets, 0), IndexAt(offsets, lines), entries);
  }
  return absl::OkStatus();
}

absl::Status CheckIndices(const HostArray& indices, std::string_view axis, int64_t extent,
                          int64_t entries) {
  if (indices.size() != entries) {
    return Invalid("there are {} {} indices for {} values", indices.size(), axis, entries);
  }
  if (entries > 0 && !IsInteger(indices.dtype())) {
    return Invalid("the {} indices are not integers", axis);
  }
  const int64_t bad = ParallelFindFirst(entries, [&](int64_t i) {
    const int64_t index = IndexAt(indices, i);
    return index < 0 || index >= extent;
  });
  if (bad == entries) return absl::OkStatus();
  return Invalid("entry {} has {} index {}, which is out of range for {} {}s", bad, axis,
                 IndexAt(indices, bad), extent, axis);
}

}  // namespace

absl::Status CheckDimensions(int64_t rows, int64_t columns) {
  if (std::min(rows, columns) >= 0 && std::max(rows, columns) <= kMaxDimension) {
    return absl::OkStatus();
  }
  return Invalid("the matrix is {}x{}, but rows and columns must number from 0 to {}", rows,
                 columns, kMaxDimension);
}

absl::Status Check(const HostSparse& matrix) {
  SPARSED_RETURN_IF_ERROR(CheckDimensions(matrix.rows, matrix.columns));
  if (!IsReal(matrix.values.dtype())) {
    return Invalid("a sparse matrix holds f32 or f64, not {}", DTypeName(matrix.values.dtype()));
  }
  const int64_t entries = matrix.values.size();
  SPARSED_RETURN_IF_ERROR(matrix.format == SparseFormat::kCsr
                              ? CheckOffsets(matrix.offsets, matrix.rows, entries)
                              : CheckIndices(matrix.row_indices, "row", matrix.rows, entries));
  return matrix.format == SparseFormat::kCsc
             ? CheckOffsets(matrix.offsets, matrix.columns, entries)
             : CheckIndices(matrix.column_indices, "column", matrix.columns, entries);
}

HostArray TypedIndices(const HostArray& indices) {
  return indices.size() > 0 || IsInteger(indices.dtype()) ? indices
                                                          : HostArray::From(std::vector<int32_t>());
}

absl::Status Check(const HostDense& array) {
  SPARSED_ASSIGN_OR_RETURN(const int64_t count, CheckedElementCount(array.shape));
  if (count == array.values.size()) return absl::OkStatus();
  return Invalid("there are {} values for the shape {}", array.values.size(),
                 FormatShape(array.shape));
}

}  // namespace sparsed::formats
