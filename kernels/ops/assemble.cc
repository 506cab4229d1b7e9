#include "kernels/ops/assemble.h"

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/sparse/assemble.h"

namespace sparsed {
namespace {

// `raw` has passed every check and has the narrowest index types.
absl::StatusOr<Assembly> Sort(const RawPattern& raw, Stream& stream) {
  if (raw.entries() > 0) {
    SPARSED_ASSIGN_OR_RETURN(Assembly sorted, SPARSED_DISPATCH(stream, SortEntries(raw, stream)));
    SPARSED_ASSIGN_OR_RETURN(const int64_t fall,
                             SPARSED_DISPATCH(stream, FindFall(sorted.map.order, stream)));
    // An order that never falls has moved nothing.
    if (fall + 1 == raw.entries() && sorted.map.starts.empty()) sorted.map = {};
    return sorted;
  }
  SPARSED_ASSIGN_OR_RETURN(DeviceArray offsets, stream.Allocate(DType::kI32, raw.rows + 1));
  SPARSED_RETURN_IF_ERROR(stream.Zero(offsets.data(), offsets.bytes()));
  return Assembly{{raw.rows, raw.columns, offsets, DeviceArray(DType::kI32, 0, nullptr)}};
}

}  // namespace

absl::Status CheckOffsets(const DeviceArray& offsets, int64_t entries, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const int64_t first, stream.ReadIndex(offsets, 0));
  if (first != 0) return Invalid("offsets[0] is {} but must be 0", first);

  SPARSED_ASSIGN_OR_RETURN(const int64_t fall, SPARSED_DISPATCH(stream, FindFall(offsets, stream)));
  if (fall + 1 < offsets.size()) {
    SPARSED_ASSIGN_OR_RETURN(const int64_t before, stream.ReadIndex(offsets, fall));
    SPARSED_ASSIGN_OR_RETURN(const int64_t after, stream.ReadIndex(offsets, fall + 1));
    return Invalid("offsets must not fall, but offsets[{}] is {} and offsets[{}] is {}", fall,
                   before, fall + 1, after);
  }

  SPARSED_ASSIGN_OR_RETURN(const int64_t last, stream.ReadIndex(offsets, offsets.size() - 1));
  if (last != entries)
    return Invalid("the last offset is {} but there are {} entries", last, entries);
  return absl::OkStatus();
}

absl::Status CheckAndNarrow(DeviceArray& indices, std::string_view axis, int64_t extent,
                            int64_t first, Stream& stream) {
  if (indices.empty()) {
    indices = DeviceArray(DType::kI32, 0, nullptr);
    return absl::OkStatus();
  }
  SPARSED_ASSIGN_OR_RETURN(const int64_t bad,
                           SPARSED_DISPATCH(stream, FindOutside(indices, extent, stream)));
  if (bad < indices.size()) {
    SPARSED_ASSIGN_OR_RETURN(const int64_t index, stream.ReadIndex(indices, bad));
    return Invalid("{0}_indices[{1}] is {2}, out of range for {3} {0}s counted from 0", axis,
                   first + bad, index, extent);
  }
  if (indices.dtype() == DType::kI32) return absl::OkStatus();
  SPARSED_ASSIGN_OR_RETURN(indices,
                           SPARSED_DISPATCH(stream, CastIndices(indices, DType::kI32, stream)));
  return absl::OkStatus();
}

absl::Status CheckLengths(SparseFormat format, int64_t rows, int64_t columns,
                          const RawLengths& lengths) {
  if (rows < 0 || columns < 0 || rows > kMaxDimension || columns > kMaxDimension) {
    return Invalid("a sparse matrix has from 0 to {} rows and columns, not {} by {}", kMaxDimension,
                   rows, columns);
  }
  const auto expect = [&](std::string_view array, int64_t length, int64_t wanted) {
    if (length == wanted) return absl::OkStatus();
    return Invalid("{} has {} elements, but {} with {} rows, {} columns and {} values needs {}",
                   array, length, SparseFormatName(format), rows, columns, lengths.values, wanted);
  };
  const bool csr = format == SparseFormat::kCsr;
  const bool csc = format == SparseFormat::kCsc;
  SPARSED_RETURN_IF_ERROR(expect("offsets", lengths.offsets,
                                 csr   ? rows + 1
                                 : csc ? columns + 1
                                       : 0));
  SPARSED_RETURN_IF_ERROR(expect("row_indices", lengths.row_indices, csr ? 0 : lengths.values));
  return expect("column_indices", lengths.column_indices, csc ? 0 : lengths.values);
}

absl::StatusOr<Assembly> Assemble(const RawPattern& unchecked, Stream& stream) {
  RawPattern raw = unchecked;
  SPARSED_RETURN_IF_ERROR(CheckLengths(
      raw.format, raw.rows, raw.columns,
      {raw.offsets.size(), raw.row_indices.size(), raw.column_indices.size(), raw.entries()}));
  for (const DeviceArray* array : {&raw.offsets, &raw.row_indices, &raw.column_indices}) {
    if (!array->empty() && !IsInteger(array->dtype())) {
      return Invalid("offsets and indices are i32 or i64, not {}", DTypeName(array->dtype()));
    }
  }

  if (raw.format != SparseFormat::kCoo) {
    SPARSED_RETURN_IF_ERROR(CheckOffsets(raw.offsets, raw.entries(), stream));
    if (const DType narrow = IndexTypeFor(raw.entries()); raw.offsets.dtype() != narrow) {
      SPARSED_ASSIGN_OR_RETURN(raw.offsets,
                               SPARSED_DISPATCH(stream, CastIndices(raw.offsets, narrow, stream)));
    }
  }
  SPARSED_RETURN_IF_ERROR(CheckAndNarrow(raw.row_indices, "row", raw.rows, 0, stream));
  SPARSED_RETURN_IF_ERROR(CheckAndNarrow(raw.column_indices, "column", raw.columns, 0, stream));

  if (raw.format == SparseFormat::kCsr) {
    CsrPattern pattern{raw.rows, raw.columns, raw.offsets, raw.column_indices};
    SPARSED_ASSIGN_OR_RETURN(const bool sorted,
                             SPARSED_DISPATCH(stream, RowsRiseStrictly(pattern, stream)));
    if (sorted) return Assembly{std::move(pattern)};
  }
  return Sort(raw, stream);
}

absl::StatusOr<Assembly> Transpose(const CsrPattern& pattern, Stream& stream) {
  // The CSR arrays of a matrix are the CSC arrays of its transpose.
  return Sort({.format = SparseFormat::kCsc,
               .rows = pattern.columns,
               .columns = pattern.rows,
               .offsets = pattern.offsets,
               .row_indices = pattern.indices},
              stream);
}

absl::StatusOr<DeviceArray> MapValues(const EntryMap& map, const DeviceArray& raw_values,
                                      Stream& stream) {
  if (map.identity()) return raw_values;
  const int64_t entries = map.starts.empty() ? map.order.size() : map.starts.size() - 1;
  SPARSED_ASSIGN_OR_RETURN(DeviceArray values, stream.Allocate(raw_values.dtype(), entries));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, MapValues(map, raw_values, values, stream)));
  return values;
}

}  // namespace sparsed
