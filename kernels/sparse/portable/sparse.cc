// Kernels that make one sparse matrix from others. Each takes one entry at a time and finds its row
// by bisection, so a huge row is shared out like any other.
#include "kernels/core/shape.h"
#include "kernels/primitives/portable.h"
#include "kernels/sparse/kernels.h"
#include "kernels/sparse/pattern_view.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

absl::StatusOr<Csr> AllocateLike(const Csr& a, int64_t entries, Stream& stream) {
  Csr c{{a.pattern.rows, a.pattern.columns}};
  SPARSED_ASSIGN_OR_RETURN(c.pattern.offsets,
                           stream.Allocate(IndexTypeFor(entries), a.pattern.rows + 1));
  SPARSED_ASSIGN_OR_RETURN(c.pattern.indices, stream.Allocate(DType::kI32, entries));
  SPARSED_ASSIGN_OR_RETURN(c.values, stream.Allocate(a.values.dtype(), entries));
  return c;
}

// An entry's place in the sum is the number of A's entries before it, plus that of the entries
// before it which only B has.
template <typename T>
absl::StatusOr<Csr> AddAs(T alpha, const Csr& left, T beta, const Csr& right, Stream& stream) {
  const PatternView a(left.pattern);
  const PatternView b(right.pattern);
  const T* a_values = left.values.data<T>();
  const T* b_values = right.values.data<T>();
  const int64_t a_entries = left.pattern.entries();
  const int64_t b_entries = right.pattern.entries();
  const auto only_in_b = SPARSED_LAMBDA(int64_t i)->bool {
    return !a.Find(b.RowOf(i), b.indices[i]).found;
  };
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray counts, CountBefore(b_entries, stream, only_in_b));
  SPARSED_ASSIGN_OR_RETURN(const int64_t added, stream.ReadIndex(counts, b_entries));
  SPARSED_ASSIGN_OR_RETURN(Csr sum, AllocateLike(left, a_entries + added, stream));

  const int64_t* before = counts.data<int64_t>();
  const PatternView c(sum.pattern);
  T* c_values = sum.values.data<T>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      c.rows + 1, stream,
      SPARSED_LAMBDA(int64_t row) { c.SetOffset(row, a.Offset(row) + before[b.Offset(row)]); }));
  SPARSED_RETURN_IF_ERROR(ForEach(
      a_entries, stream, SPARSED_LAMBDA(int64_t i) {
        const PatternView::Place other = b.Find(a.RowOf(i), a.indices[i]);
        const int64_t at = i + before[other.entry];
        c.indices[at] = a.indices[i];
        c_values[at] =
            other.found ? alpha * a_values[i] + beta * b_values[other.entry] : alpha * a_values[i];
      }));
  SPARSED_RETURN_IF_ERROR(ForEach(
      b_entries, stream, SPARSED_LAMBDA(int64_t i) {
        if (before[i + 1] == before[i]) return;
        const int64_t at = a.Find(b.RowOf(i), b.indices[i]).entry + before[i];
        c.indices[at] = b.indices[i];
        c_values[at] = beta * b_values[i];
      }));
  return sum;
}

// A prefix sum over the entries that stay gives their places.
template <typename T>
absl::StatusOr<Csr> SelectAs(const Csr& matrix, Selection selection, Stream& stream) {
  const PatternView a(matrix.pattern);
  const T* values = matrix.values.data<T>();
  const int64_t entries = matrix.pattern.entries();
  const auto keeps = SPARSED_LAMBDA(int64_t i)->bool {
    const int64_t distance = a.indices[i] - a.RowOf(i);
    return distance >= selection.lowest && distance <= selection.highest &&
           (selection.diagonal || distance != 0) && !(std::fabs(values[i]) <= selection.threshold);
  };
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray counts, CountBefore(entries, stream, keeps));
  SPARSED_ASSIGN_OR_RETURN(const int64_t kept, stream.ReadIndex(counts, entries));
  SPARSED_ASSIGN_OR_RETURN(Csr part, AllocateLike(matrix, kept, stream));

  const int64_t* before = counts.data<int64_t>();
  const PatternView c(part.pattern);
  T* c_values = part.values.data<T>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      c.rows + 1, stream,
      SPARSED_LAMBDA(int64_t row) { c.SetOffset(row, before[a.Offset(row)]); }));
  SPARSED_RETURN_IF_ERROR(ForEach(
      entries, stream, SPARSED_LAMBDA(int64_t i) {
        if (before[i + 1] == before[i]) return;
        c.indices[before[i]] = a.indices[i];
        c_values[before[i]] = values[i];
      }));
  return part;
}

// Each element of the result searches its row.
template <typename T>
absl::Status DiagonalAs(const Csr& matrix, int64_t size, T* result, int64_t count, Stream& stream) {
  const PatternView a(matrix.pattern);
  const T* values = matrix.values.data<T>();
  const int64_t order = std::min(matrix.pattern.rows, matrix.pattern.columns);
  return ForEach(
      count, stream, SPARSED_LAMBDA(int64_t at) {
        const int64_t row = at / size;
        const int64_t column = row / size * size + at % size;
        if (row >= order || column >= order) {
          result[at] = row == column;
          return;
        }
        const PatternView::Place place = a.Find(row, column);
        result[at] = place.found ? values[place.entry] : 0;
      });
}

// The rows or the columns of a matrix, under a grid.
struct GridAxis {
  // Calls visit(cell, how many of the block's indices fall in it).
  template <typename Visit>
  SPARSED_HOST_DEVICE void ForEachCell(int64_t block, Visit visit) const {
    const int64_t end = std::min(extent, (block + 1) * block_size);
    for (int64_t index = block * block_size; index < end;) {
      const int64_t cell = index * cells / extent;
      const int64_t next =
          block_size == 1 ? end : std::min(end, CeilDiv((cell + 1) * extent, cells));
      visit(cell, next - index);
      index = next;
    }
  }

  int64_t extent;
  int64_t cells;
  int64_t block_size;
};

}  // namespace

absl::StatusOr<Csr> Add(double alpha, const Csr& a, double beta, const Csr& b, Stream& stream) {
  return VisitReal(a.values.dtype(),
                   [&]<typename T>(T) { return AddAs<T>(alpha, a, beta, b, stream); });
}

absl::StatusOr<Csr> Select(const Csr& a, const Selection& selection, Stream& stream) {
  return VisitReal(a.values.dtype(),
                   [&]<typename T>(T) { return SelectAs<T>(a, selection, stream); });
}

absl::StatusOr<DeviceArray> DiagonalBlocks(const Csr& a, int64_t block_size, Stream& stream) {
  const int64_t blocks = CeilDiv(std::min(a.pattern.rows, a.pattern.columns), block_size);
  SPARSED_ASSIGN_OR_RETURN(const int64_t count,
                           CheckedElementCount({blocks, block_size, block_size}));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(a.values.dtype(), count));
  const absl::Status status = VisitReal(a.values.dtype(), [&]<typename T>(T) {
    return DiagonalAs(a, block_size, result.data<T>(), count, stream);
  });
  SPARSED_RETURN_IF_ERROR(status);
  return result;
}

// Counts by integer atomics, whose sum does not depend on their order.
absl::StatusOr<DeviceArray> CountEntries(const BsrPattern& matrix, int64_t rows, int64_t columns,
                                         Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(DType::kF64, rows * columns));
  // Neighbouring entries mostly share a cell, so an item adds up several before it goes to memory.
  constexpr int64_t kEntriesPerItem = 64;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray cells, stream.Allocate(DType::kI64, result.size()));
  SPARSED_RETURN_IF_ERROR(stream.Zero(cells.data(), cells.bytes()));
  int64_t* counts = cells.data<int64_t>();
  const PatternView a(matrix.blocks);
  const int64_t entries = matrix.blocks.entries();
  const GridAxis down{matrix.rows, rows, std::max(matrix.block_size, 1)};
  const GridAxis across{matrix.columns, columns, down.block_size};
  SPARSED_RETURN_IF_ERROR(ForEach(
      CeilDiv(entries, kEntriesPerItem), stream, SPARSED_LAMBDA(int64_t item) {
        int64_t cell = 0;
        int64_t count = 0;
        int64_t row = 0;
        for (int64_t entry = item * kEntriesPerItem;
             entry < entries && entry < (item + 1) * kEntriesPerItem; ++entry) {
          if (a.Offset(row + 1) <= entry) row = a.RowOf(entry);
          down.ForEachCell(row, [&](int64_t i, int64_t height) {
            across.ForEachCell(a.indices[entry], [&](int64_t j, int64_t width) {
              if (cell != i * columns + j && count > 0) {
                AddAtomically(counts[cell], count);
                count = 0;
              }
              cell = i * columns + j;
              count += height * width;
            });
          });
        }
        AddAtomically(counts[cell], count);
      }));
  double* numbers = result.data<double>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      result.size(), stream,
      SPARSED_LAMBDA(int64_t at) { numbers[at] = static_cast<double>(counts[at]); }));
  return result;
}

// One reduction over the offsets and the indices of both patterns.
absl::StatusOr<int64_t> FindDifferentRow(const CsrPattern& left, const CsrPattern& right,
                                         Stream& stream) {
  const PatternView a(left);
  const PatternView b(right);
  const int64_t entries = std::min(left.entries(), right.entries());
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray result, stream.Allocate(DType::kI64, 1));
  int64_t* first = result.data<int64_t>();
  // The items are the rows' ends, followed by the entries. One that differs yields the number of
  // rows from its own to the last, so the maximum finds the first such row.
  const auto rows_from = SPARSED_LAMBDA(int64_t item)->double {
    if (item < a.rows) return a.Offset(item + 1) == b.Offset(item + 1) ? 0 : a.rows - item;
    const int64_t entry = item - a.rows;
    return a.indices[entry] == b.indices[entry] ? 0 : a.rows - a.RowOf(entry);
  };
  SPARSED_RETURN_IF_ERROR(FoldAll(
      a.rows + entries, stream, rows_from,
      SPARSED_LAMBDA(double x, double y) { return fmax(x, y); },
      SPARSED_LAMBDA(double rows) { *first = a.rows - static_cast<int64_t>(rows); }));
  return stream.ReadIndex(result, 0);
}

}  // namespace sparsed::SPARSED_BACKEND
