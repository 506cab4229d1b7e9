#include "kernels/sparse/reduce.h"

#include "kernels/primitives/balanced_rows.h"
#include "kernels/primitives/ordered_key.h"
#include "kernels/sparse/pattern_view.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

template <typename T>
absl::Status SumRowsAs(const Csr& a, double divisor, T* sums, Stream& stream) {
  const T* values = a.values.data<T>();
  return ReduceRowsBalanced<double>(
      PatternView(a.pattern), stream,
      SPARSED_LAMBDA(int64_t, int64_t entry)->double { return values[entry]; }, Plus(),
      SPARSED_LAMBDA(int64_t row, double sum) { sums[row] = static_cast<T>(sum / divisor); });
}

template <typename T>
absl::Status ExtremesAs(const Csr& matrix, bool smallest, T* extremes, int64_t* places,
                        Stream& stream) {
  const PatternView a(matrix.pattern);
  const T* values = matrix.values.data<T>();
  const int64_t columns = matrix.pattern.columns;
  const auto term = SPARSED_LAMBDA(int64_t, int64_t entry)->Extreme {
    return Extreme::Of(values[entry], entry, smallest);
  };
  return ReduceRowsBalanced<Extreme>(
      a, stream, term, MoreExtreme(), SPARSED_LAMBDA(int64_t row, Extreme best) {
        const int64_t length = a.Length(row);
        const T stored = length > 0 ? values[best.index] : 0;
        if (length > 0) best.index = a.indices[best.index];
        const int32_t* own = a.indices + a.Offset(row);
        const int64_t gap = PartitionPoint(length, [&](int64_t i) { return own[i] == i; });
        if (gap < columns) best = MoreExtreme()(best, Extreme::Of(T{0}, gap, smallest));
        extremes[row] = best.index == gap ? 0 : stored;
        places[row] = best.index;
      });
}

}  // namespace

absl::StatusOr<DeviceArray> SumRows(const Csr& a, double divisor, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray sums, stream.Allocate(a.values.dtype(), a.pattern.rows));
  const absl::Status status = VisitReal(
      sums.dtype(), [&]<typename T>(T) { return SumRowsAs(a, divisor, sums.data<T>(), stream); });
  SPARSED_RETURN_IF_ERROR(status);
  return sums;
}

absl::StatusOr<Picked> ExtremesOfRows(const Csr& a, bool smallest, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(Picked found,
                           Picked::Allocate(a.values.dtype(), a.pattern.rows, stream));
  const absl::Status status = VisitReal(a.values.dtype(), [&]<typename T>(T) {
    return ExtremesAs(a, smallest, found.values.data<T>(), found.indices.data<int64_t>(), stream);
  });
  SPARSED_RETURN_IF_ERROR(status);
  return found;
}

}  // namespace sparsed::SPARSED_BACKEND
