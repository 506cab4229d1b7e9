#include "kernels/primitives/portable.h"
#include "kernels/solvers/preconditioners/kernels.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

template <typename T>
absl::Status FillEmptyRowsAs(T* blocks, int size, const T* weights, int64_t rows, Stream& stream) {
  return ForEach(
      rows, stream, SPARSED_LAMBDA(int64_t row) {
        if (weights[row] == 0) blocks[row * size + row % size] = 1;
      });
}

template <typename T, typename Value>
absl::Status ApplyAs(const Value* inverses, int size, int64_t rows, const T* x, T* result,
                     int width, Stream& stream) {
  return ForEach(
      rows * width, stream, SPARSED_LAMBDA(int64_t at) {
        result[at] = BlockJacobiRow(inverses, size, rows, at / width, x + at % width, width);
      });
}

}  // namespace

absl::Status FillEmptyRows(const DeviceArray& blocks, int block_size, const DeviceArray& weights,
                           Stream& stream) {
  return VisitReal(weights.dtype(), [&]<typename T>(T) {
    return FillEmptyRowsAs(blocks.data<T>(), block_size, weights.data<T>(), weights.size(), stream);
  });
}

absl::Status ApplyBlockJacobi(const BlockJacobi& blocks, const DeviceArray& x,
                              const DeviceArray& result, int width, Stream& stream) {
  return VisitPrecisions(x, blocks.inverses(), [&]<typename T, typename Value>(T, Value) {
    return ApplyAs(blocks.inverses().data<Value>(), blocks.block_size(), blocks.rows(),
                   x.data<const T>(), result.data<T>(), width, stream);
  });
}

}  // namespace sparsed::SPARSED_BACKEND
