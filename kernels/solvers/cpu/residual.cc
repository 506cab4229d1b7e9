#include "kernels/solvers/cpu/residual.h"

#include "kernels/core/parallel.h"
#include "kernels/spmv/plan.h"

namespace sparsed::cpu {

absl::Status Residual(const Csr& a, const DeviceArray& b, const DeviceArray& x,
                      const ColumnRange& columns, const DeviceArray& result, Stream&) {
  const OffsetsView offsets(a.pattern.offsets);
  const int32_t* indices = a.pattern.indices.data<int32_t>();
  VisitPrecisions(b, a.values, [&]<typename T, typename Value>(T, Value) {
    ParallelForEach(a.pattern.rows * columns.width, [&](int64_t at) {
      const int64_t row = at / columns.width;
      const int64_t column = columns.first + at % columns.width;
      double sum = 0;
      for (int64_t entry = offsets[row]; entry < offsets[row + 1]; ++entry) {
        sum += static_cast<double>(a.values.data<Value>()[entry]) *
               x.data<T>()[indices[entry] * columns.stride + column];
      }
      result.data<double>()[at] = b.data<T>()[row * columns.stride + column] - sum;
    });
  });
  return absl::OkStatus();
}

}  // namespace sparsed::cpu
