// Counts the work of a masked product before it is begun.
#include "kernels/primitives/portable.h"
#include "kernels/sparse/pattern_view.h"
#include "kernels/spgemm/kernels.h"
#include "kernels/spgemm/summation_order.h"

namespace sparsed::SPARSED_BACKEND {

absl::StatusOr<double> CountMaskedProducts(const CsrPattern& left, const CsrPattern& right,
                                           const CsrPattern& mask, Stream& stream) {
  const PatternView a(left);
  const PatternView b(right);
  const PatternView c(mask);
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray result, stream.Allocate(DType::kF64, 1));
  double* total = result.data<double>();
  const auto products_of = SPARSED_LAMBDA(int64_t entry)->double {
    const int64_t row = a.RowOf(entry);
    const int64_t length = b.Length(a.indices[entry]);
    if (c.Length(row) == 0) return 0;
    return std::min(length, LongestReadRow(c.Length(row)));
  };
  SPARSED_RETURN_IF_ERROR(FoldAll(
      left.entries(), stream, products_of, SPARSED_LAMBDA(double x, double y) { return x + y; },
      SPARSED_LAMBDA(double sum) { *total = sum; }));
  SPARSED_ASSIGN_OR_RETURN(const HostArray sum, stream.ToHost(result));
  return sum.As<double>().front();
}

}  // namespace sparsed::SPARSED_BACKEND
