#include "kernels/batched/cpu/matmul.h"

#include <algorithm>
#include <array>

#include "kernels/core/host_device.h"
#include "kernels/core/parallel.h"

namespace sparsed::cpu {
namespace {

// Multiply-adds below which a second thread costs more than it saves.
constexpr int64_t kGrain = 1 << 16;

// A row of the result is summed in strips of this many columns, which walks B along its rows.
constexpr int64_t kStrip = 64;

// `begin` and `end` count the rows of the whole batch. Every sum runs from left to right.
template <typename T>
void MultiplyRows(const MatmulOperands& operands, int64_t begin, int64_t end) {
  const int64_t rows = operands.rows;
  const int64_t columns = operands.columns;
  const int64_t depth = operands.depth;
  const int64_t b_row_step = operands.transpose_b ? 1 : columns;
  const int64_t b_column_step = operands.transpose_b ? depth : 1;
  const T alpha = operands.alpha;
  const T beta = operands.beta;
  std::array<T, kStrip> sums;
  for (int64_t row = begin; row < end; ++row) {
    const int64_t index = row / rows;
    const int64_t i = row % rows;
    const T* a = operands.a.data<T>() + index * operands.a_stride();
    const T* b = operands.b.data<T>() + index * operands.b_stride();
    const T* c =
        beta == 0 ? nullptr : operands.c.data<T>() + index * operands.c_stride() + i * columns;
    T* result = operands.result.data<T>() + row * columns;
    for (int64_t first = 0; first < columns; first += kStrip) {
      const int64_t strip = std::min(kStrip, columns - first);
      std::fill_n(sums.begin(), strip, T{0});
      for (int64_t k = 0; k < depth; ++k) {
        const T left = a[operands.transpose_a ? k * rows + i : i * depth + k];
        const T* right = b + k * b_row_step + first * b_column_step;
        for (int64_t j = 0; j < strip; ++j) sums[j] += left * right[j * b_column_step];
      }
      for (int64_t j = 0; j < strip; ++j) {
        result[first + j] = c == nullptr ? alpha * sums[j] : alpha * sums[j] + beta * c[first + j];
      }
    }
  }
}

}  // namespace

absl::Status Matmul(const MatmulOperands& operands, Stream&) {
  const int64_t grain = CeilDiv(kGrain, operands.columns * (operands.depth + 1));
  return InterruptibleFor(operands.count * operands.rows, grain, [&](int64_t begin, int64_t end) {
    VisitReal(operands.result.dtype(),
              [&]<typename T>(T) { MultiplyRows<T>(operands, begin, end); });
  });
}

}  // namespace sparsed::cpu
