#include "kernels/sparse/new_matrix.h"
#include "kernels/sparse/take.h"

namespace sparsed::cpu {

absl::StatusOr<Csr> TakeRows(const Csr& matrix, const Indices& rows, Stream& stream) {
  const PatternView a(matrix.pattern);
  const IndicesView source(rows);
  const auto is_outside = [&](int64_t row) { return !source.IsInside(source[row]); };
  if (ParallelFindFirst(rows.count, is_outside) < rows.count) {
    return absl::OutOfRangeError("a row is out of range");
  }
  SPARSED_ASSIGN_OR_RETURN(
      Csr part, NewMatrixOfLengths(rows.count, matrix.pattern.columns, matrix.values.dtype(),
                                   stream, [&](int64_t row) { return a.Length(source[row]); }));
  const PatternView c(part.pattern);
  const EntryCopier copier(matrix, part);
  SPARSED_RETURN_IF_ERROR(ForEachEntryBalanced(c, stream, [&](int64_t row, int64_t i) {
    copier.Write(i, copier.Read(a.Offset(source[row]) + i - c.Offset(row)));
  }));
  return part;
}

}  // namespace sparsed::cpu
