#include <limits>

#include "kernels/batched/cuda/cholesky/piece.h"
#include "kernels/runtime/cuda/reduce.cuh"

namespace sparsed::cuda {

template <typename T>
absl::Status FillPiece(const CholeskyOperands& operands, const Piece<T>& piece, Stream& stream) {
  const TriangleLayout layout = operands.layout;
  const int64_t order = layout.order;
  const int64_t columns = order + piece.width;
  const T* a = operands.a.data<T>();
  const T* b = operands.job == CholeskyJob::kSolve ? operands.b.data<T>() : nullptr;
  return ForEach(piece.slots * columns * order, stream, [=] __device__(int64_t item) {
    const int64_t i = item % order;
    const int64_t j = item / order % columns;
    const int64_t slot = item / order / columns;
    const int64_t index = piece.first + slot;
    const bool spare = slot >= piece.count;
    T* const slot_a = piece.a + slot * piece.a_stride;
    T* const slot_b = piece.b + slot * piece.b_stride;
    if (i == 0 && j == 0) {
      piece.a_pointers[slot] = slot_a;
      piece.b_pointers[slot] = slot_b;
    }
    if (j < order) {
      slot_a[j * order + i] = spare || j > i ? i == j : a[index * layout.size() + layout.At(i, j)];
    } else {
      const int64_t column = j - order;
      slot_b[column * order + i] =
          spare || b == nullptr ? i == column : b[(index * order + i) * piece.width + column];
    }
  });
}

template <typename T>
absl::Status JudgePiece(const CholeskyOperands& operands, const Piece<T>& piece, Stream& stream) {
  const int order = static_cast<int>(operands.layout.order);
  int32_t* info = operands.info.data<int32_t>();
  T* log_determinant = operands.log_determinant.data<T>();
  const bool factored = operands.factored;
  // A whole warp takes each matrix.
  return ForEach(piece.count * kWarpSize, stream, [=] __device__(int64_t item) {
    const int64_t slot = item / kWarpSize;
    const int lane = item % kWarpSize;
    int first_bad = !factored && piece.info[slot] > 0 ? piece.info[slot] - 1 : order;
    double sum = 0;
    for (int k = lane; k < first_bad; k += kWarpSize) {
      const T* row = piece.a + slot * piece.a_stride + k;
      const T root = row[int64_t{k} * order];
      bool good = IsGoodDiagonal(root);
      for (int64_t j = 0; factored && j < k; ++j) good &= isfinite(row[j * order]);
      if (!good) first_bad = k;
      if (log_determinant != nullptr) sum += log(double{root});
    }
    first_bad = __reduce_min_sync(kFullWarp, first_bad);
    sum = SumOverLanes(sum);
    if (lane != 0) return;
    info[piece.first + slot] = first_bad == order ? 0 : first_bad + 1;
    if (log_determinant == nullptr) return;
    log_determinant[piece.first + slot] =
        first_bad == order ? static_cast<T>(2 * sum) : std::numeric_limits<T>::quiet_NaN();
  });
}

template <typename T>
absl::Status EmptyPiece(const CholeskyOperands& operands, const Piece<T>& piece, Stream& stream) {
  const TriangleLayout layout = operands.layout;
  const CholeskyJob job = operands.job;
  const int64_t order = layout.order;
  const int64_t columns = job == CholeskyJob::kSolve ? piece.width : order;
  const int64_t size = operands.result_size();
  const int32_t* info = operands.info.data<int32_t>();
  T* result = operands.result.data<T>();
  return ForEach(piece.count * order * columns, stream, [=] __device__(int64_t item) {
    const int64_t j = item % columns;
    const int64_t i = item / columns % order;
    const int64_t slot = item / columns / order;
    int64_t place = i * columns + j;
    T value = 0;
    if (job == CholeskyJob::kSolve) {
      value = piece.b[slot * piece.b_stride + j * order + i];
    } else {
      const bool chosen = layout.triangle == Triangle::kLower ? j <= i : i <= j;
      if (chosen) place = layout.At(max(i, j), min(i, j));
      if (!chosen && layout.packed) return;
      if (chosen || job == CholeskyJob::kInverse) {
        value = piece.a[slot * piece.a_stride + min(i, j) * order + max(i, j)];
      }
    }
    const int64_t index = piece.first + slot;
    result[index * size + place] = info[index] == 0 ? value : std::numeric_limits<T>::quiet_NaN();
  });
}

template absl::Status FillPiece(const CholeskyOperands&, const Piece<float>&, Stream&);
template absl::Status FillPiece(const CholeskyOperands&, const Piece<double>&, Stream&);
template absl::Status JudgePiece(const CholeskyOperands&, const Piece<float>&, Stream&);
template absl::Status JudgePiece(const CholeskyOperands&, const Piece<double>&, Stream&);
template absl::Status EmptyPiece(const CholeskyOperands&, const Piece<float>&, Stream&);
template absl::Status EmptyPiece(const CholeskyOperands&, const Piece<double>&, Stream&);

}  // namespace sparsed::cuda
