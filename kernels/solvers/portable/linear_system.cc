// What is worked out about a square matrix before it is solved with.
#include <limits>

#include "kernels/batched/cholesky_operands.h"
#include "kernels/primitives/portable.h"
#include "kernels/solvers/kernels.h"
#include "kernels/sparse/pattern_view.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

template <typename T>
absl::Status FindAsymmetryAs(const Csr& matrix, Asymmetry* result, Stream& stream) {
  constexpr double kRounding = 256 * std::numeric_limits<T>::epsilon();
  const PatternView a(matrix.pattern);
  const T* values = matrix.values.data<T>();
  const int64_t entries = matrix.pattern.entries();
  const auto at = SPARSED_LAMBDA(int64_t row, int64_t column)->double {
    const PatternView::Place place = a.Find(row, column);
    return place.found ? values[place.entry] : 0;
  };
  // The largest of these counts back to the first entry that differs.
  const auto rank = SPARSED_LAMBDA(int64_t entry)->double {
    const int64_t row = a.RowOf(entry);
    const int64_t column = a.indices[entry];
    const double value = values[entry];
    const double mirrored = at(column, row);
    const double gap = std::fabs(value - mirrored);
    // An entry in which terms cancelled has the rounding error of its diagonal's size.
    const bool differs =
        gap > kRounding * fmax(std::fabs(value), std::fabs(mirrored)) &&
        gap > kRounding * sqrt(std::fabs(at(row, row))) * sqrt(std::fabs(at(column, column)));
    return differs ? entries - entry : 0;
  };
  return FoldAll(
      entries, stream, rank, SPARSED_LAMBDA(double x, double y) { return fmax(x, y); },
      SPARSED_LAMBDA(double largest) {
        *result = {};
        if (largest == 0) return;
        const int64_t entry = entries - static_cast<int64_t>(largest);
        const int64_t row = a.RowOf(entry);
        *result = {row, a.indices[entry], values[entry], at(a.indices[entry], row)};
      });
}

// Stores the first row for which `holds` is true, or `rows`.
template <typename Predicate>
absl::Status FindFirstRow(int64_t rows, int64_t* first, Stream& stream, Predicate holds) {
  return FoldAll(
      rows, stream, SPARSED_LAMBDA(int64_t row)->double { return holds(row) ? rows - row : 0; },
      SPARSED_LAMBDA(double x, double y) { return fmax(x, y); },
      SPARSED_LAMBDA(double from_end) { *first = rows - static_cast<int64_t>(from_end); });
}

template <typename T>
absl::Status WeighRowsAs(const Csr& matrix, T* weights, DiagonalSummary* summary, Stream& stream) {
  const PatternView a(matrix.pattern);
  const T* values = matrix.values.data<T>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      a.rows, stream, SPARSED_LAMBDA(int64_t row) {
        const PatternView::Place place = a.Find(row, row);
        const T diagonal = place.found ? values[place.entry] : 0;
        T size = std::fabs(diagonal);
        for (int64_t entry = a.Offset(row); diagonal == 0 && entry < a.Offset(row + 1); ++entry) {
          size = std::fmax(size, std::fabs(values[entry]));
        }
        const T weight = size == 0 ? 0 : 1 / std::fmax(size, std::numeric_limits<T>::min());
        weights[row] = IsGoodPivot(diagonal) ? weight : -weight;
      }));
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

}  // namespace

absl::Status FindAsymmetry(const Csr& a, const DeviceArray& result, Stream& stream) {
  return VisitReal(a.values.dtype(), [&]<typename T>(T) {
    return FindAsymmetryAs<T>(a, result.data<Asymmetry>(), stream);
  });
}

absl::StatusOr<DiagonalSummary> WeighRows(const Csr& a, const DeviceArray& weights,
                                          Stream& stream) {
  DiagonalSummary summary{};
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray result, stream.AllocateScratch(sizeof(summary)));
  SPARSED_RETURN_IF_ERROR(VisitReal(weights.dtype(), [&]<typename T>(T) {
    return WeighRowsAs(a, weights.data<T>(), result.data<DiagonalSummary>(), stream);
  }));
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&summary, result.data(), sizeof(summary)));
  return summary;
}

}  // namespace sparsed::SPARSED_BACKEND
