// Checks and sorts indices, and sorts rows.
#include "kernels/sparse/take.h"

#include "kernels/sparse/new_matrix.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

// Moves each entry of a short row to its place in `sorted`.
absl::Status SortShortRows(const Csr& matrix, const Csr& sorted, Stream& stream) {
  const PatternView a(matrix.pattern);
  const EntryCopier copier(matrix, sorted);
  return ForEachEntryBalanced(
      a, stream, SPARSED_LAMBDA(int64_t row, int64_t i) {
        const int64_t begin = a.Offset(row);
        const auto length = static_cast<int>(a.Length(row));
        if (length > kLongestCountedRow) return;
        const EntryCopier::Entry entry = copier.Read(i);
        int lower = 0;
        for (int other = 0; other < length; ++other)
          lower += a.indices[begin + other] < entry.column;
        copier.Write(begin + lower, entry);
      });
}

// The entries of all the long rows go through one radix sort, by row and column.
absl::Status SortLongRows(const Csr& matrix, const Csr& sorted, Stream& stream) {
  const PatternView a(matrix.pattern);
  const auto long_length = SPARSED_LAMBDA(int64_t row)->int64_t {
    return a.Length(row) > kLongestCountedRow ? a.Length(row) : 0;
  };
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray scanned, CountBefore(a.rows, stream, long_length));
  SPARSED_ASSIGN_OR_RETURN(const int64_t count, stream.ReadIndex(scanned, a.rows));
  if (count == 0) return absl::OkStatus();
  SPARSED_ASSIGN_OR_RETURN(Pairs pairs, Pairs::Allocate(count, stream));
  const int64_t* before = scanned.data<int64_t>();
  const int column_bits = BitsFor(matrix.pattern.columns);
  int64_t* keys = pairs.keys.data<int64_t>();
  int64_t* entries = pairs.values.data<int64_t>();
  SPARSED_RETURN_IF_ERROR(ForEachEntryBalanced(
      ScannedRows{a.rows, before, count}, stream, SPARSED_LAMBDA(int64_t row, int64_t i) {
        entries[i] = a.Offset(row) + i - before[row];
        keys[i] = row << column_bits | a.indices[entries[i]];
      }));

  SPARSED_RETURN_IF_ERROR(SortPairs(pairs, column_bits + BitsFor(a.rows), stream));
  keys = pairs.keys.data<int64_t>();
  entries = pairs.values.data<int64_t>();
  const EntryCopier copier(matrix, sorted);
  return ForEach(
      count, stream, SPARSED_LAMBDA(int64_t i) {
        const int64_t row = keys[i] >> column_bits;
        copier.Write(a.Offset(row) + i - before[row], copier.Read(entries[i]));
      });
}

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
absl::StatusOr<IndexFacts> InspectIndices(const Indices& indices, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory, stream.Allocate(DType::kI64, 1));
  int64_t* result = memory.data<int64_t>();
  const IndicesView wrapped(indices);
  const int64_t count = indices.count;
  const auto fault = SPARSED_LAMBDA(int64_t i)->double {
    if (!wrapped.IsInside(wrapped[i])) return static_cast<double>(1 + count - i);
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

absl::StatusOr<DeviceArray> TakeElements(const Csr& a, const Indices& rows, const Indices& columns,
                                         Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(a.values.dtype(), rows.count));
  const absl::Status status = VisitReal(result.dtype(), [&]<typename T>(T) {
    return TakeElementsAs(a, rows, columns, result.data<T>(), stream);
  });
  SPARSED_RETURN_IF_ERROR(status);
  return result;
}

absl::StatusOr<Csr> SortRows(const Csr& a, int64_t longest, Stream& stream) {
  Csr sorted = a;
  SPARSED_ASSIGN_OR_RETURN(sorted.pattern.indices, stream.Allocate(DType::kI32, a.values.size()));
  SPARSED_ASSIGN_OR_RETURN(sorted.values, stream.Allocate(a.values.dtype(), a.values.size()));
  SPARSED_RETURN_IF_ERROR(SortShortRows(a, sorted, stream));
  if (longest > kLongestCountedRow) SPARSED_RETURN_IF_ERROR(SortLongRows(a, sorted, stream));
  return sorted;
}

}  // namespace sparsed::SPARSED_BACKEND
