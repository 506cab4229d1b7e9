// Kernels that make one sparse matrix from others. Each takes one entry at a time and finds its row
// by bisection, so a huge row is shared out like any other.
#include "kernels/core/shape.h"
#include "kernels/sparse/kernels.h"
#include "kernels/sparse/new_matrix.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

// How Merge makes a value of those that both operands have at a place, or of the one.
template <typename T>
struct WeightedSum {
  SPARSED_HOST_DEVICE T Both(T a, T b) const { return alpha * a + beta * b; }
  SPARSED_HOST_DEVICE T Left(T a) const { return alpha * a; }
  SPARSED_HOST_DEVICE T Right(T b) const { return beta * b; }

  T alpha;
  T beta;
};

template <typename T>
struct Product {
  SPARSED_HOST_DEVICE T Both(T a, T b) const { return a * b; }
  SPARSED_HOST_DEVICE T Left(T a) const { return a * 0; }
  SPARSED_HOST_DEVICE T Right(T b) const { return b * 0; }
};

// An entry's place in the union is the number of A's entries before it, plus that of the entries
// before it which only B has.
template <typename T, typename Combine>
absl::StatusOr<Csr> Merge(const Csr& left, const Csr& right, Combine combine, Stream& stream) {
  const PatternView a(left.pattern);
  const PatternView b(right.pattern);
  const T* a_values = left.values.data<T>();
  const T* b_values = right.values.data<T>();
  DeviceArray table;
  SPARSED_ASSIGN_OR_RETURN(const RowFinder<PatternView> row_in_b, FindRows(b, table, stream));
  const auto only_in_b = SPARSED_LAMBDA(int64_t i)->bool {
    return !a.Find(row_in_b(i), b.indices[i]).found;
  };
  DeviceArray memory;
  SPARSED_ASSIGN_OR_RETURN(const Marks added, Mark(b.entries(), memory, stream, only_in_b));
  SPARSED_ASSIGN_OR_RETURN(const int64_t count, added.Count(stream));
  const auto offset_of = SPARSED_LAMBDA(int64_t row)->int64_t {
    return a.Offset(row) + added.Before(b.Offset(row));
  };
  SPARSED_ASSIGN_OR_RETURN(Csr merged, NewMatrix(a.rows, left.pattern.columns, a.entries() + count,
                                                 DTypeOf<T>(), stream, offset_of));

  const PatternView c(merged.pattern);
  T* c_values = merged.values.data<T>();
  SPARSED_RETURN_IF_ERROR(ForEachEntryBalanced(
      a, stream, SPARSED_LAMBDA(int64_t row, int64_t i) {
        const PatternView::Place other = b.Find(row, a.indices[i]);
        const int64_t at = i + added.Before(other.entry);
        c.indices[at] = a.indices[i];
        c_values[at] = other.found ? combine.Both(a_values[i], b_values[other.entry])
                                   : combine.Left(a_values[i]);
      }));
  SPARSED_RETURN_IF_ERROR(ForEach(
      b.entries(), stream, SPARSED_LAMBDA(int64_t i) {
        if (!added.Has(i)) return;
        const int64_t at = a.Find(row_in_b(i), b.indices[i]).entry + added.Before(i);
        c.indices[at] = b.indices[i];
        c_values[at] = combine.Right(b_values[i]);
      }));
  return merged;
}

template <typename T>
absl::StatusOr<Csr> SelectAs(const Csr& matrix, Selection selection, Stream& stream) {
  const PatternView a(matrix.pattern);
  const T* values = matrix.values.data<T>();
  DeviceArray table;
  SPARSED_ASSIGN_OR_RETURN(const RowFinder<PatternView> row_of, FindRows(a, table, stream));
  const auto keeps = SPARSED_LAMBDA(int64_t i)->bool {
    if (std::fabs(values[i]) <= selection.threshold) return false;
    const int64_t distance = a.indices[i] - row_of(i);
    return distance >= selection.lowest && distance <= selection.highest &&
           (selection.diagonal || distance != 0);
  };
  DeviceArray memory;
  SPARSED_ASSIGN_OR_RETURN(const Marks kept, Mark(a.entries(), memory, stream, keeps));
  SPARSED_ASSIGN_OR_RETURN(const int64_t count, kept.Count(stream));
  return KeepEntries(
      matrix, kept, count, matrix.pattern.columns, stream,
      SPARSED_LAMBDA(int32_t column)->int32_t { return column; });
}

template <typename T>
absl::Status ScaleAs(const Csr& matrix, const T* factors, int64_t row_stride, int64_t column_stride,
                     T* result, Stream& stream) {
  const PatternView a(matrix.pattern);
  const T* values = matrix.values.data<T>();
  return ForEachEntryBalanced(
      a, stream, SPARSED_LAMBDA(int64_t row, int64_t i) {
        result[i] = values[i] * factors[row * row_stride + a.indices[i] * column_stride];
      });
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
  return VisitReal(a.values.dtype(), [&]<typename T>(T) {
    return Merge<T>(a, b, WeightedSum<T>{static_cast<T>(alpha), static_cast<T>(beta)}, stream);
  });
}

// On the union, as in SciPy: infinity times an entry that is not stored is NaN.
absl::StatusOr<Csr> MultiplyEntries(const Csr& a, const Csr& b, Stream& stream) {
  return VisitReal(a.values.dtype(), [&]<typename T>(T) -> absl::StatusOr<Csr> {
    SPARSED_ASSIGN_OR_RETURN(const Csr products, Merge<T>(a, b, Product<T>(), stream));
    return SelectAs<T>(products, {.threshold = 0}, stream);
  });
}

absl::StatusOr<DeviceArray> ScaleEntries(const Csr& a, const DeviceArray& factors,
                                         int64_t row_stride, int64_t column_stride,
                                         Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(a.values.dtype(), a.values.size()));
  const absl::Status status = VisitReal(result.dtype(), [&]<typename T>(T) {
    return ScaleAs(a, factors.data<const T>(), row_stride, column_stride, result.data<T>(), stream);
  });
  SPARSED_RETURN_IF_ERROR(status);
  return result;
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
