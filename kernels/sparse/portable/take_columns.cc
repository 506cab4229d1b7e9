// Where no column is chosen twice, taking columns is a selection of entries that renames their
// columns. Otherwise each entry is copied as often as its column is chosen. Either way the rows are
// sorted afterwards, unless the chosen columns rise.
#include "kernels/sparse/new_matrix.h"
#include "kernels/sparse/take.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

// A table with a place for each column may be this much longer than the matrix has entries.
constexpr int64_t kTableSlack = 1 << 20;

// Where a column goes, or -1.
struct Renaming {
  SPARSED_HOST_DEVICE int32_t operator()(int32_t column) const {
    if (table != nullptr) return table[column] - 1;
    const int64_t at = step == 1 ? column - start : (column - start) / step;
    return at >= 0 && at < count && start + at * step == column ? static_cast<int32_t>(at) : -1;
  }

  const int32_t* table;  // Of one more than that. Null for a range.
  int64_t count;
  int64_t start;
  int64_t step;
};

// All that the host must know, for it to wait only once.
struct Findings {
  int64_t entries;
  int32_t any_outside;
  int32_t any_repeated;
  int32_t any_falling;
  int32_t any_long_row;
};

absl::StatusOr<Csr> TakeWithRepeats(const Csr& matrix, Indices columns, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const IndexFacts facts,
                           SPARSED_BACKEND::InspectIndices(columns, stream));
  if (facts.first_outside < columns.count) return absl::OutOfRangeError("a column is out of range");
  columns.rising = facts.rising;
  SPARSED_ASSIGN_OR_RETURN(const Pairs sorted, SPARSED_BACKEND::SortIndices(columns, stream));
  const int64_t* chosen = sorted.keys.data<int64_t>();
  const int64_t* positions = sorted.values.data<int64_t>();
  const int64_t count = columns.count;
  const auto below = SPARSED_LAMBDA(int64_t column)->int64_t {
    return PartitionPoint(count, [&](int64_t i) { return chosen[i] < column; });
  };

  const PatternView a(matrix.pattern);
  const auto copies = SPARSED_LAMBDA(int64_t i)->int64_t {
    return below(int64_t{a.indices[i]} + 1) - below(a.indices[i]);
  };
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray scanned, CountBefore(a.entries(), stream, copies));
  SPARSED_ASSIGN_OR_RETURN(const int64_t entries, stream.ReadIndex(scanned, a.entries()));
  const int64_t* before = scanned.data<int64_t>();
  const auto offset_of = SPARSED_LAMBDA(int64_t row)->int64_t { return before[a.Offset(row)]; };
  SPARSED_ASSIGN_OR_RETURN(
      Csr part, NewMatrix(a.rows, count, entries, matrix.values.dtype(), stream, offset_of));
  const EntryCopier copy(matrix, part);
  // Here a "row" is the copies of one entry.
  SPARSED_RETURN_IF_ERROR(ForEachEntryBalanced(
      ScannedRows{a.entries(), before, entries}, stream, SPARSED_LAMBDA(int64_t from, int64_t at) {
        copy(from, at, positions[below(a.indices[from]) + at - before[from]]);
      }));
  if (facts.rising) return part;
  return SPARSED_BACKEND::SortRows(part, count, stream);
}

// Of a column that is chosen several times, the table gets any one place.
absl::Status FillTable(const Indices& columns, int32_t* table, Findings* found, Stream& stream) {
  const IndicesView chosen(columns);
  return ForEach(
      columns.count, stream, SPARSED_LAMBDA(int64_t i) {
        if (chosen.IsInside(chosen[i])) {
          StoreAtomically(table[chosen[i]], static_cast<int32_t>(i + 1));
        } else {
          StoreAtomically(found->any_outside, 1);
        }
      });
}

absl::Status Inspect(const CsrPattern& pattern, const Indices& columns, Renaming rename, Marks kept,
                     Findings* found, Stream& stream) {
  const PatternView a(pattern);
  const IndicesView chosen(columns);
  const int64_t listed = columns.array.size();
  return ForEach(
      std::max<int64_t>({a.rows, listed, 1}), stream, SPARSED_LAMBDA(int64_t i) {
        if (i == 0) found->entries = *kept.total;
        if (i < listed && chosen.IsInside(chosen[i])) {
          if (rename(static_cast<int32_t>(chosen[i])) != i) StoreAtomically(found->any_repeated, 1);
          if (i > 0 && chosen[i] < chosen[i - 1]) StoreAtomically(found->any_falling, 1);
        }
        if (i < a.rows &&
            kept.Before(a.Offset(i + 1)) - kept.Before(a.Offset(i)) > kLongestCountedRow) {
          StoreAtomically(found->any_long_row, 1);
        }
      });
}

}  // namespace

absl::StatusOr<Csr> TakeColumns(const Csr& matrix, const Indices& columns, Stream& stream) {
  const PatternView a(matrix.pattern);
  const bool is_range = columns.array.empty();
  const int64_t table_size = is_range ? 0 : matrix.pattern.columns;
  if (table_size > a.entries() + kTableSlack) return TakeWithRepeats(matrix, columns, stream);
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory,
                           stream.AllocateScratch(sizeof(Findings) + table_size * sizeof(int32_t)));
  SPARSED_RETURN_IF_ERROR(stream.Zero(memory.data(), memory.bytes()));
  Findings* findings = memory.data<Findings>();
  int32_t* table = is_range ? nullptr : reinterpret_cast<int32_t*>(findings + 1);
  if (!is_range) SPARSED_RETURN_IF_ERROR(FillTable(columns, table, findings, stream));

  const Renaming rename{table, columns.count, columns.start, columns.step};
  const auto is_chosen = SPARSED_LAMBDA(int64_t i)->bool { return rename(a.indices[i]) >= 0; };
  DeviceArray marks;
  SPARSED_ASSIGN_OR_RETURN(const Marks kept, Mark(a.entries(), marks, stream, is_chosen));
  SPARSED_RETURN_IF_ERROR(Inspect(matrix.pattern, columns, rename, kept, findings, stream));
  Findings found = {};
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&found, findings, sizeof(found)));
  if (found.any_outside != 0 || found.any_repeated != 0) {
    return TakeWithRepeats(matrix, columns, stream);
  }

  SPARSED_ASSIGN_OR_RETURN(Csr part,
                           KeepEntries(matrix, kept, found.entries, columns.count, stream, rename));
  if (found.any_falling == 0 && columns.step > 0) return part;
  return SPARSED_BACKEND::SortRows(
      part, found.any_long_row != 0 ? columns.count : kLongestCountedRow, stream);
}

}  // namespace sparsed::SPARSED_BACKEND
