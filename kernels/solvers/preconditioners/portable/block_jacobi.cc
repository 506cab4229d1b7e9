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

template <typename T>
SPARSED_HOST_DEVICE void Swap(T& a, T& b) {
  const T old = a;
  a = b;
  b = old;
}

// Gauss-Jordan elimination in place. False if the block is singular to rounding, or not finite.
template <typename T>
SPARSED_HOST_DEVICE bool Invert(T* a, int n) {
  int8_t pivots[BlockJacobi::kMaxBlockSize];
  T sizes[BlockJacobi::kMaxBlockSize] = {};  // Of the rows, against which a pivot is judged.
  for (int at = 0; at < n * n; ++at) sizes[at / n] = std::fmax(sizes[at / n], std::fabs(a[at]));
  for (int k = 0; k < n; ++k) {
    T largest = 16 * std::numeric_limits<T>::epsilon();
    int best = -1;
    for (int i = k; i < n; ++i) {
      if (!(std::fabs(a[i * n + k]) > largest * sizes[i])) continue;
      largest = std::fabs(a[i * n + k]) / sizes[i];
      best = i;
    }
    if (best < 0) return false;
    pivots[k] = static_cast<int8_t>(best);
    Swap(sizes[k], sizes[best]);
    for (int j = 0; j < n; ++j) Swap(a[k * n + j], a[best * n + j]);
    const T inverse = 1 / a[k * n + k];
    a[k * n + k] = 1;
    for (int j = 0; j < n; ++j) a[k * n + j] *= inverse;
    for (int i = 0; i < n; ++i) {
      if (i == k) continue;
      const T factor = a[i * n + k];
      a[i * n + k] = 0;
      for (int j = 0; j < n; ++j) a[i * n + j] -= factor * a[k * n + j];
    }
  }
  for (int k = n - 1; k >= 0; --k) {
    for (int i = 0; i < n; ++i) Swap(a[i * n + k], a[i * n + pivots[k]]);
  }
  return true;
}

// A matrix has this done once, so each thread takes a whole block.
template <typename T>
absl::Status InvertBlocksAs(T* blocks, int size, const T* inverse_diagonal, int64_t rows,
                            Stream& stream) {
  return ForEach(
      CeilDiv(rows, size), stream, SPARSED_LAMBDA(int64_t index) {
        T* block = blocks + index * size * size;
        const bool inverted = Invert(block, size);
        for (int i = 0; i < size; ++i) {
          for (int j = 0; j < i; ++j) Swap(block[i * size + j], block[j * size + i]);
        }
        for (int at = 0; !inverted && at < size * size; ++at) {
          const int64_t row = index * size + at / size;
          block[at] = at / size != at % size ? 0 : row < rows ? inverse_diagonal[row] : 1;
        }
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

absl::Status InvertBlocks(const DeviceArray& blocks, int block_size,
                          const DeviceArray& inverse_diagonal, Stream& stream) {
  return VisitReal(blocks.dtype(), [&]<typename T>(T) {
    return InvertBlocksAs(blocks.data<T>(), block_size, inverse_diagonal.data<const T>(),
                          inverse_diagonal.size(), stream);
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
