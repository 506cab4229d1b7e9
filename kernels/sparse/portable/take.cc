// Each kernel gives a thread one entry of its result, so neither a huge row nor an index that is
// repeated often holds up the rest.
#include "kernels/sparse/take.h"

#include "kernels/sparse/new_matrix.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

// The reverse of a choice of columns: where in the result each column of the operand goes.
struct Destinations {
  struct Run {
    int64_t first;
    int64_t count;
  };

  // Column `column` goes to At(first) to At(first + count - 1).
  SPARSED_HOST_DEVICE Run Of(int64_t column) const {
    if (sorted != nullptr) {
      const int64_t first = Below(column);
      return {first, Below(column + 1) - first};
    }
    const int64_t at = step == 1 ? column - start : (column - start) / step;
    return {at, at >= 0 && at < count && start + at * step == column};
  }
  SPARSED_HOST_DEVICE int64_t At(int64_t i) const { return sorted == nullptr ? i : positions[i]; }

  // How many of the chosen columns are lower.
  SPARSED_HOST_DEVICE int64_t Below(int64_t column) const {
    if (table != nullptr) return table[column];
    return PartitionPoint(count, [&](int64_t i) { return sorted[i] < column; });
  }

  int64_t count;
  int64_t start;
  int64_t step;
  const int64_t* sorted = nullptr;  // Null for a range.
  const int64_t* positions = nullptr;
  const int32_t* table = nullptr;  // Of Below, unless it would outweigh the matrix.
};

template <typename T>
absl::Status TakeElementsAs(const Csr& matrix, const Indices& rows, const Indices& columns,
                            T* result, Stream& stream) {
  const PatternView a(matrix.pattern);
  const T* values = matrix.values.data<T>();
  const IndicesView row_at(rows);
  const IndicesView column_at(columns);
  return ForEach(
      rows.count, stream, SPARSED_LAMBDA(int64_t i) {
        const PatternView::Place place = a.Find(row_at[i], column_at[i]);
        result[i] = place.found ? values[place.entry] : 0;
      });
}

}  // namespace

// One maximum tells both facts: an index that does not rise counts 1, and one that is outside more,
// the earlier it is.
absl::StatusOr<IndexFacts> InspectIndices(const Indices& indices, int64_t lowest, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory, stream.Allocate(DType::kI64, 1));
  int64_t* result = memory.data<int64_t>();
  const OffsetsView given(indices.array);
  const IndicesView wrapped(indices);
  const int64_t count = indices.count;
  const int64_t extent = indices.extent;
  const auto fault = SPARSED_LAMBDA(int64_t i)->double {
    if (given[i] < lowest || given[i] >= extent) return static_cast<double>(1 + count - i);
    return i > 0 && wrapped[i] <= wrapped[i - 1];
  };
  SPARSED_RETURN_IF_ERROR(FoldAll(
      count, stream, fault, Larger(),
      SPARSED_LAMBDA(double worst) { *result = static_cast<int64_t>(worst); }));
  SPARSED_ASSIGN_OR_RETURN(const int64_t worst, stream.ReadIndex(memory, 0));
  return IndexFacts{worst > 1 ? 1 + count - worst : count, worst == 0};
}

absl::StatusOr<Pairs> SortIndices(const Indices& indices, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(Pairs pairs, Pairs::Allocate(indices.count, stream));
  int64_t* keys = pairs.keys.data<int64_t>();
  int64_t* positions = pairs.values.data<int64_t>();
  const IndicesView index(indices);
  SPARSED_RETURN_IF_ERROR(ForEach(
      indices.count, stream, SPARSED_LAMBDA(int64_t i) {
        keys[i] = index[i];
        positions[i] = i;
      }));
  if (!indices.rising) SPARSED_RETURN_IF_ERROR(SortPairs(pairs, BitsFor(indices.extent), stream));
  return pairs;
}

absl::StatusOr<Csr> TakeRows(const Csr& matrix, const Indices& rows, Stream& stream) {
  const PatternView a(matrix.pattern);
  const IndicesView source(rows);
  const auto length_of = SPARSED_LAMBDA(int64_t row)->int64_t { return a.Length(source[row]); };
  SPARSED_ASSIGN_OR_RETURN(Csr part, NewMatrixOfLengths(rows.count, matrix.pattern.columns,
                                                        matrix.values.dtype(), stream, length_of));
  const PatternView c(part.pattern);
  const EntryCopier copy(matrix, part);
  SPARSED_RETURN_IF_ERROR(ForEachEntryBalanced(
      c, stream, SPARSED_LAMBDA(int64_t row, int64_t entry) {
        const int64_t from = a.Offset(source[row]) + entry - c.Offset(row);
        copy(from, entry, a.indices[from]);
      }));
  return part;
}

absl::StatusOr<Csr> TakeColumns(const Csr& matrix, const Indices& columns, Stream& stream) {
  const PatternView a(matrix.pattern);
  Destinations to{columns.count, columns.start, columns.step};
  Pairs sorted;
  DeviceArray table;
  if (!columns.array.empty()) {
    SPARSED_ASSIGN_OR_RETURN(sorted, SPARSED_BACKEND::SortIndices(columns, stream));
    to.sorted = sorted.keys.data<int64_t>();
    to.positions = sorted.values.data<int64_t>();
  }
  if (to.sorted != nullptr && matrix.pattern.columns <= a.entries()) {
    SPARSED_ASSIGN_OR_RETURN(table, stream.Allocate(DType::kI32, matrix.pattern.columns + 1));
    int32_t* below = table.data<int32_t>();
    SPARSED_RETURN_IF_ERROR(ForEach(
        table.size(), stream, SPARSED_LAMBDA(int64_t column) {
          below[column] = static_cast<int32_t>(to.Below(column));
        }));
    to.table = below;
  }

  const auto copies = SPARSED_LAMBDA(int64_t i)->int64_t { return to.Of(a.indices[i]).count; };
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray scanned, CountBefore(a.entries(), stream, copies));
  SPARSED_ASSIGN_OR_RETURN(const int64_t entries, stream.ReadIndex(scanned, a.entries()));
  const int64_t* before = scanned.data<int64_t>();
  const auto offset_of = SPARSED_LAMBDA(int64_t row)->int64_t { return before[a.Offset(row)]; };
  SPARSED_ASSIGN_OR_RETURN(Csr part, NewMatrix(a.rows, columns.count, entries,
                                               matrix.values.dtype(), stream, offset_of));
  const EntryCopier copy(matrix, part);
  // Here a "row" is the copies of one entry.
  SPARSED_RETURN_IF_ERROR(ForEachEntryBalanced(
      ScannedRows{a.entries(), before, entries}, stream, SPARSED_LAMBDA(int64_t from, int64_t at) {
        copy(from, at, to.At(to.Of(a.indices[from]).first + at - before[from]));
      }));
  if (columns.rising) return part;
  return SPARSED_BACKEND::SortRows(part, stream);
}

absl::StatusOr<DeviceArray> TakeElements(const Csr& a, const Indices& rows, const Indices& columns,
                                         Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(a.values.dtype(), rows.count));
  const absl::Status status = VisitReal(result.dtype(), [&]<typename T>(T) {
    return TakeElementsAs(a, rows, columns, result.data<T>(), stream);
  });
  SPARSED_RETURN_IF_ERROR(status);
  return result;
}

// The entries of all the long rows go through one radix sort, by row and column.
absl::StatusOr<Csr> SortRows(const Csr& matrix, Stream& stream) {
  const PatternView a(matrix.pattern);
  Csr sorted = matrix;
  SPARSED_ASSIGN_OR_RETURN(sorted.pattern.indices, stream.Allocate(DType::kI32, a.entries()));
  SPARSED_ASSIGN_OR_RETURN(sorted.values, stream.Allocate(matrix.values.dtype(), a.entries()));
  const auto long_length = SPARSED_LAMBDA(int64_t row)->int64_t {
    return a.Length(row) > kLongestCountedRow ? a.Length(row) : 0;
  };
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray scanned, CountBefore(a.rows, stream, long_length));
  SPARSED_ASSIGN_OR_RETURN(const int64_t long_entries, stream.ReadIndex(scanned, a.rows));
  SPARSED_ASSIGN_OR_RETURN(Pairs pairs, Pairs::Allocate(long_entries, stream));

  const EntryCopier copy(matrix, sorted);
  const int64_t* before = scanned.data<int64_t>();
  const int column_bits = BitsFor(matrix.pattern.columns);
  int64_t* keys = pairs.keys.data<int64_t>();
  int64_t* entries = pairs.values.data<int64_t>();
  SPARSED_RETURN_IF_ERROR(ForEachEntryBalanced(
      a, stream, SPARSED_LAMBDA(int64_t row, int64_t entry) {
        const int64_t begin = a.Offset(row);
        const auto length = static_cast<int>(a.Length(row));
        const int32_t column = a.indices[entry];
        if (length > kLongestCountedRow) {
          keys[before[row] + entry - begin] = row << column_bits | column;
          entries[before[row] + entry - begin] = entry;
          return;
        }
        int lower = 0;
        for (int i = 0; i < length; ++i) lower += a.indices[begin + i] < column;
        copy(entry, begin + lower, column);
      }));
  if (long_entries == 0) return sorted;

  SPARSED_RETURN_IF_ERROR(SortPairs(pairs, column_bits + BitsFor(a.rows), stream));
  keys = pairs.keys.data<int64_t>();
  entries = pairs.values.data<int64_t>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      long_entries, stream, SPARSED_LAMBDA(int64_t i) {
        const int64_t row = keys[i] >> column_bits;
        copy(entries[i], a.Offset(row) + i - before[row], keys[i] - (row << column_bits));
      }));
  return sorted;
}

}  // namespace sparsed::SPARSED_BACKEND
