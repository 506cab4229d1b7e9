// Makes CSR matrices, for the files of a portable folder.
#pragma once

#include "kernels/primitives/balanced_rows.h"
#include "kernels/primitives/marks.h"
#include "kernels/sparse/pattern_view.h"

namespace sparsed::SPARSED_BACKEND {

// None of its arrays is set.
inline absl::StatusOr<Csr> AllocateMatrix(int64_t rows, int64_t columns, int64_t entries,
                                          DType dtype, Stream& stream) {
  Csr matrix{{rows, columns}};
  SPARSED_ASSIGN_OR_RETURN(matrix.pattern.offsets,
                           stream.Allocate(IndexTypeFor(entries), rows + 1));
  SPARSED_ASSIGN_OR_RETURN(matrix.pattern.indices, stream.Allocate(DType::kI32, entries));
  SPARSED_ASSIGN_OR_RETURN(matrix.values, stream.Allocate(dtype, entries));
  return matrix;
}

// The same with the offsets offset_of(0) to offset_of(rows).
template <typename OffsetOf>
absl::StatusOr<Csr> NewMatrix(int64_t rows, int64_t columns, int64_t entries, DType dtype,
                              Stream& stream, OffsetOf offset_of) {
  SPARSED_ASSIGN_OR_RETURN(Csr matrix, AllocateMatrix(rows, columns, entries, dtype, stream));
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
  struct Entry {
    int32_t column;
    uint64_t bits;
  };

  EntryCopier(const Csr& from, const Csr& to)
      : from_values_(from.values.data()),
        from_indices_(from.pattern.indices.data<int32_t>()),
        to_values_(to.values.data()),
        to_indices_(to.pattern.indices.data<int32_t>()),
        wide_(to.values.dtype() == DType::kF64) {}

  SPARSED_HOST_DEVICE Entry Read(int64_t from) const {
    return {from_indices_[from], wide_ ? static_cast<const uint64_t*>(from_values_)[from]
                                       : static_cast<const uint32_t*>(from_values_)[from]};
  }
  SPARSED_HOST_DEVICE void Write(int64_t to, Entry entry) const {
    if (wide_) {
      static_cast<uint64_t*>(to_values_)[to] = entry.bits;
    } else {
      static_cast<uint32_t*>(to_values_)[to] = static_cast<uint32_t>(entry.bits);
    }
    to_indices_[to] = entry.column;
  }
  // Into another column.
  SPARSED_HOST_DEVICE void operator()(int64_t from, int64_t to, int64_t column) const {
    Write(to, {static_cast<int32_t>(column), Read(from).bits});
  }

 private:
  const void* from_values_;
  const int32_t* from_indices_;
  void* to_values_;
  int32_t* to_indices_;
  bool wide_;
};

// The `count` entries that are marked, each moved to column_of(its column) of `columns`.
template <typename ColumnOf>
absl::StatusOr<Csr> KeepEntries(const Csr& matrix, Marks kept, int64_t count, int64_t columns,
                                Stream& stream, ColumnOf column_of) {
  const PatternView a(matrix.pattern);
  const auto offset_of = SPARSED_LAMBDA(int64_t row)->int64_t {
    return kept.Before(a.Offset(row));
  };
  SPARSED_ASSIGN_OR_RETURN(
      Csr part, NewMatrix(a.rows, columns, count, matrix.values.dtype(), stream, offset_of));
  const EntryCopier copier(matrix, part);
  SPARSED_RETURN_IF_ERROR(Transfer(
      a.entries(), stream, SPARSED_LAMBDA(int64_t i)->EntryCopier::Entry { return copier.Read(i); },
      SPARSED_LAMBDA(int64_t i, EntryCopier::Entry entry) {
        if (kept.Has(i)) copier.Write(kept.Before(i), {column_of(entry.column), entry.bits});
      }));
  return part;
}

}  // namespace sparsed::SPARSED_BACKEND
