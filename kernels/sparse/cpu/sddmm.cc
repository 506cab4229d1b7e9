#include "kernels/sparse/sddmm.h"

#include <numeric>

#include "kernels/primitives/balanced_rows.h"
#include "kernels/sparse/pattern_view.h"

namespace sparsed::cpu {

absl::Status SampleProduct(const CsrPattern& pattern, const DeviceArray& u, const DeviceArray& v,
                           int64_t width, const DeviceArray& values, Stream& stream) {
  const PatternView a(pattern);
  DeviceArray table;
  SPARSED_ASSIGN_OR_RETURN(const RowFinder<PatternView> row_of, FindRows(a, table, stream));
  return VisitReal(values.dtype(), [&]<typename T>(T) {
    return InterruptibleFor(a.entries(), 1 + (1 << 18) / (width + 1), [&](int64_t i, int64_t end) {
      for (; i < end; ++i) {
        const T* left = u.data<T>() + row_of(i) * width;
        values.data<T>()[i] =
            std::inner_product(left, left + width, v.data<T>() + a.indices[i] * width, T{0});
      }
    });
  });
}

}  // namespace sparsed::cpu
