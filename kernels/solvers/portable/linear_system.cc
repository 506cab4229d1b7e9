// What is worked out about a square matrix before it is solved with.
#include <limits>

#include "kernels/batched/cholesky_operands.h"
#include "kernels/primitives/rows.h"
#include "kernels/solvers/kernels.h"
#include "kernels/solvers/portable/square_view.h"
#include "kernels/solvers/row_structure.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

// Stores the first row for which `holds` is true, or `rows`.
template <typename Predicate>
absl::Status FindFirstRow(int64_t rows, int64_t* first, Stream& stream, Predicate holds) {
  return FoldAll(
      rows, stream, SPARSED_LAMBDA(int64_t row)->double { return holds(row) ? rows - row : 0; },
      Larger(),
      SPARSED_LAMBDA(double from_end) { *first = rows - static_cast<int64_t>(from_end); });
}

template <typename T>
absl::Status FindAsymmetryAs(const SquareView<T>& a, int64_t columns, const T* diagonal,
                             const RowKind* kinds, Asymmetry* result, Stream& stream) {
  constexpr double kRounding = std::is_same_v<T, float> ? 0x1p-15 : 0x1p-30;
  // For each row, how far from the last column its first difference is, or zero.
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory, stream.Allocate(DType::kI32, a.rows));
  int32_t* from_end = memory.data<int32_t>();
  SPARSED_RETURN_IF_ERROR(ReduceRows<int32_t>(
      a, stream, EveryRow(),
      SPARSED_LAMBDA(int64_t row, int64_t entry)->int32_t {
        const auto [column, place] = a.At(row, entry);
        if (kinds != nullptr &&
            (kinds[row] == RowKind::kIdentity || kinds[column] == RowKind::kIdentity)) {
          return 0;
        }
        const double value = a.values[place];
        const double mirrored = column == row ? value : a.Mirrored(row, column);
        const double gap = std::fabs(value - mirrored);
        // An entry in which terms cancelled has the rounding error of its diagonal's size.
        const bool differs = gap > kRounding * fmax(std::fabs(value), std::fabs(mirrored)) &&
                             gap > kRounding * sqrt(std::fabs(double{diagonal[row]})) *
                                       sqrt(std::fabs(double{diagonal[column]}));
        return differs ? static_cast<int32_t>(columns - column) : 0;
      },
      Larger(), SPARSED_LAMBDA(int64_t row, int32_t largest) { from_end[row] = largest; }));
  SPARSED_RETURN_IF_ERROR(FindFirstRow(
      a.rows, &result->row, stream,
      SPARSED_LAMBDA(int64_t row)->bool { return from_end[row] > 0; }));
  return ForEach(
      1, stream, SPARSED_LAMBDA(int64_t) {
        const int64_t row = result->row;
        *result = {};
        if (row == a.rows) return;
        const int64_t column = columns - from_end[row];
        *result = {a.halo.Global(row), a.halo.Global(column), a.ValueAt(row, column),
                   a.Mirrored(row, column)};
      });
}

struct RowTotals {
  SPARSED_HOST_DEVICE RowTotals operator+(const RowTotals& other) const {
    return {diagonal + other.diagonal, fmax(largest, other.largest), sum + other.sum,
            magnitudes + other.magnitudes};
  }

  double diagonal = 0;
  double largest = 0;
  double sum = 0;
  double magnitudes = 0;
};

template <typename T>
absl::Status WeighRowsAs(const SquareView<T>& a, T* weights, DiagonalSummary* summary,
                         Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory, stream.Allocate(DType::kF32, 2 * a.rows));
  float* sums = memory.data<float>();
  float* others = sums + a.rows;  // The magnitudes beside the diagonal, over it.
  SPARSED_RETURN_IF_ERROR(ReduceRows<RowTotals>(
      a, stream, EveryRow(),
      SPARSED_LAMBDA(int64_t row, int64_t entry)->RowTotals {
        const auto [column, place] = a.At(row, entry);
        const double value = a.values[place];
        return {column == row ? value : 0, std::fabs(value), value, std::fabs(value)};
      },
      Plus(),
      SPARSED_LAMBDA(int64_t row, const RowTotals& total) {
        const auto diagonal = static_cast<T>(total.diagonal);
        const T size = diagonal == 0 ? static_cast<T>(total.largest) : std::fabs(diagonal);
        const T weight = size == 0 ? 0 : 1 / std::fmax(size, std::numeric_limits<T>::min());
        weights[row] = IsGoodPivot(diagonal) ? weight : -weight;
        const double share = total.sum == 0 ? 0 : std::fabs(total.sum) / total.magnitudes;
        sums[row] = std::isfinite(total.magnitudes) ? static_cast<float>(share) : 1;
        others[row] = size == 0 ? 0 : static_cast<float>(fmin(total.magnitudes / size - 1, 1.0));
      }));
  SPARSED_RETURN_IF_ERROR(FoldAll(
      a.rows, stream, SPARSED_LAMBDA(int64_t row)->double { return sums[row]; }, Larger(),
      SPARSED_LAMBDA(double largest) {
        summary->largest_sum = largest;
        summary->first = a.rows == 0 ? 1 : weights[0];
      }));
  SPARSED_RETURN_IF_ERROR(FoldAll(
      a.rows, stream, SPARSED_LAMBDA(int64_t row)->double { return others[row]; }, Larger(),
      SPARSED_LAMBDA(double largest) { summary->smallest_margin = 1 - largest; }));
  SPARSED_RETURN_IF_ERROR(FindFirstRow(
      a.rows, &summary->not_positive, stream,
      SPARSED_LAMBDA(int64_t row)->bool { return weights[row] < 0; }));
  SPARSED_RETURN_IF_ERROR(FindFirstRow(
      a.rows, &summary->empty, stream,
      SPARSED_LAMBDA(int64_t row)->bool { return weights[row] == 0; }));
  return FindFirstRow(
      a.rows, &summary->unlike_first, stream,
      SPARSED_LAMBDA(int64_t row)->bool { return weights[row] != weights[0]; });
}

template <typename T>
absl::Status WidenAs(const T* array, ColumnRange columns, const DeviceArray& result,
                     Stream& stream) {
  double* wide = result.data<double>();
  return ForEach(
      result.size(), stream, SPARSED_LAMBDA(int64_t at) {
        wide[at] = array[at / columns.width * columns.stride + columns.first + at % columns.width];
      });
}

}  // namespace

absl::Status FindAsymmetry(const Shard& a, const Csr& mirror, const DeviceArray& diagonal,
                           const DeviceArray& kinds, const DeviceArray& result, Stream& stream) {
  return VisitReal(a.values.dtype(), [&]<typename T>(T) {
    return FindAsymmetryAs<T>(SquareView<T>(a, mirror), a.extended_columns(), diagonal.data<T>(),
                              kinds.data<RowKind>(), result.data<Asymmetry>(), stream);
  });
}

absl::Status WidenColumns(const DeviceArray& array, const ColumnRange& columns,
                          const DeviceArray& result, Stream& stream) {
  return VisitReal(array.dtype(), [&]<typename T>(T) {
    return WidenAs<T>(array.data<T>(), columns, result, stream);
  });
}

absl::StatusOr<DiagonalSummary> WeighRows(const Shard& a, const DeviceArray& weights,
                                          Stream& stream) {
  DiagonalSummary summary{};
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray result, stream.AllocateScratch(sizeof(summary)));
  SPARSED_RETURN_IF_ERROR(VisitReal(weights.dtype(), [&]<typename T>(T) {
    return WeighRowsAs(SquareView<T>(a), weights.data<T>(), result.data<DiagonalSummary>(), stream);
  }));
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&summary, result.data(), sizeof(summary)));
  return summary;
}

}  // namespace sparsed::SPARSED_BACKEND
