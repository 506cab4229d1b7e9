// Makes CSR matrices, for the files of a portable folder.
#pragma once

#include "kernels/primitives/balanced_rows.h"
#include "kernels/primitives/marks.h"
#include "kernels/sparse/pattern_view.h"

namespace sparsed::SPARSED_BACKEND {

// A matrix whose offsets are offset_of(0) to offset_of(rows). Its indices and values are not set.
template <typename OffsetOf>
absl::StatusOr<Csr> NewMatrix(int64_t rows, int64_t columns, int64_t entries, DType dtype,
                              Stream& stream, OffsetOf offset_of) {
  Csr matrix{{rows, columns}};
  SPARSED_ASSIGN_OR_RETURN(matrix.pattern.offsets,
                           stream.Allocate(IndexTypeFor(entries), rows + 1));
  SPARSED_ASSIGN_OR_RETURN(matrix.pattern.indices, stream.Allocate(DType::kI32, entries));
  SPARSED_ASSIGN_OR_RETURN(matrix.values, stream.Allocate(dtype, entries));
  const PatternView c(matrix.pattern);
  SPARSED_RETURN_IF_ERROR(
      ForEach(rows + 1, stream, SPARSED_LAMBDA(int64_t row) { c.SetOffset(row, offset_of(row)); }));
  return matrix;
}

// The same with rows of length_of(row) entries. Waits for their number.
template <typename LengthOf>
absl::StatusOr<Csr> NewMatrixOfLengths(int64_t rows, int64_t columns, DType dtype, Stream& stream,
                                       LengthOf length_of) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray scanned, CountBefore(rows, stream, length_of));
  SPARSED_ASSIGN_OR_RETURN(const int64_t entries, stream.ReadIndex(scanned, rows));
  const int64_t* offsets = scanned.data<int64_t>();
  return NewMatrix(
      rows, columns, entries, dtype, stream,
      SPARSED_LAMBDA(int64_t row)->int64_t { return offsets[row]; });
}

// Copies entries between two matrices of one type, whichever it is.
class EntryCopier {
 public:
  EntryCopier(const Csr& from, const Csr& to)
      : from_(from.values.data()),
        to_(to.values.data()),
        indices_(to.pattern.indices.data<int32_t>()),
        wide_(to.values.dtype() == DType::kF64) {}

  SPARSED_HOST_DEVICE void operator()(int64_t from, int64_t to, int64_t column) const {
    if (wide_) {
      static_cast<double*>(to_)[to] = static_cast<const double*>(from_)[from];
    } else {
      static_cast<float*>(to_)[to] = static_cast<const float*>(from_)[from];
    }
    indices_[to] = static_cast<int32_t>(column);
  }

 private:
  const void* from_;
  void* to_;
  int32_t* indices_;
  bool wide_;
};

// The entries for which keeps(entry) is true. Waits for their number.
template <typename Keeps>
absl::StatusOr<Csr> KeepEntries(const Csr& matrix, Stream& stream, Keeps keeps) {
  const PatternView a(matrix.pattern);
  DeviceArray memory;
  SPARSED_ASSIGN_OR_RETURN(const Marks kept, Mark(a.entries(), memory, stream, keeps));
  const auto offset_of = SPARSED_LAMBDA(int64_t row)->int64_t {
    return kept.Before(a.Offset(row));
  };
  SPARSED_ASSIGN_OR_RETURN(Csr part, NewMatrix(a.rows, matrix.pattern.columns, kept.count,
                                               matrix.values.dtype(), stream, offset_of));
  const EntryCopier copy(matrix, part);
  SPARSED_RETURN_IF_ERROR(ForEach(
      a.entries(), stream, SPARSED_LAMBDA(int64_t i) {
        if (kept.Has(i)) copy(i, kept.Before(i), a.indices[i]);
      }));
  return part;
}

}  // namespace sparsed::SPARSED_BACKEND
