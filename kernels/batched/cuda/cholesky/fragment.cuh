// One thread's share of a symmetric matrix, and its way in from and out to memory.
#pragma once

#include <type_traits>

#include "kernels/batched/cuda/cholesky/tuning.h"
#include "kernels/batched/cuda/tile.cuh"

namespace sparsed::cuda {

// A thread's place in its team's square.
struct Seat {
  int row;
  int column;
};

// Seats follow the Z curve. A warp then covers 4 x 8 of them, so it touches few sectors whether a
// matrix is walked by rows or by columns, and neighbouring lanes fetch the same shared values.
template <int kSide>
__device__ Seat SeatOf(int thread) {
  const auto even_bits = [](int bits) {
    return ((bits & 1) | (bits >> 1 & 2) | (bits >> 2 & 4) | (bits >> 3 & 8)) & (kSide - 1);
  };
  return {even_bits(thread >> 1), even_bits(thread)};
}

// TriangleLayout::At(i, j) as RowPart(i) + ColumnPart(j), so that an entry costs one addition.
// Each part is a quadratic, which serves all four layouts with no branch.
class Addressing {
 public:
  __device__ Addressing(int order, bool upper, bool packed)
      : row_{!upper && packed, upper ? 2 : (packed ? 1 : 2 * order)},
        column_{-(upper && packed), upper ? 2 * order - packed : 2} {}

  __device__ unsigned RowPart(int i) const { return (row_.x * i + row_.y) * i >> 1; }
  __device__ unsigned ColumnPart(int j) const { return (column_.x * j + column_.y) * j >> 1; }

 private:
  int2 row_;
  int2 column_;
};

// entries[r][c] is entry (r * kSide + seat.row, c * kSide + seat.column), for c <= r. This cyclic
// distribution keeps every thread equally busy at every step. Those above the diagonal or past the
// order take part in the arithmetic, but never reach a real entry.
template <typename T, int kSide, int kSpan>
struct Fragment {
  Seat seat;
  int order;
  T entries[kSpan][kSpan];

  __device__ int Row(int r) const { return r * kSide + seat.row; }
  __device__ int Column(int c) const { return c * kSide + seat.column; }

  // Calls visit(r, c, value in memory) for each entry of the triangle, diagonal included or not.
  template <bool kDiagonal, typename Value, typename Visit>
  __device__ void ForEachEntry(Value* matrix, const Addressing& at, Visit visit) const {
    using Byte = std::conditional_t<std::is_const_v<Value>, const char, char>;
    unsigned column_bytes[kSpan];
#pragma unroll
    for (int r = 0; r < kSpan; ++r) {
      if (!IsWholeBlock(kSide, kSpan, r) && Row(r) >= order) break;
      column_bytes[r] = Settled(at.ColumnPart(Column(r)) * sizeof(T));
      Byte* const row = reinterpret_cast<Byte*>(matrix) + Settled(at.RowPart(Row(r)) * sizeof(T));
#pragma unroll
      for (int c = 0; c <= r; ++c) {
        if (c < r || seat.column < seat.row + kDiagonal) {
          visit(r, c, *reinterpret_cast<Value*>(row + column_bytes[c]));
        }
      }
    }
  }

  __device__ void Load(const T* matrix, const Addressing& at) {
    ForEachEntry<true>(matrix, at, [&](int r, int c, const T& from) { entries[r][c] = from; });
  }
  __device__ void Store(T* matrix, const Addressing& at) const {
    ForEachEntry<true>(matrix, at, [&](int r, int c, T& to) { to = entries[r][c]; });
  }

  // Multiplies each column by its scale. Adding zero keeps a zero from turning negative.
  __device__ void ScaleColumns(const T (&scales)[kSpan]) {
#pragma unroll
    for (int r = 0; r < kSpan; ++r) {
#pragma unroll
      for (int c = 0; c <= r; ++c) entries[r][c] = fma(entries[r][c], scales[c], T{0});
    }
  }

  __device__ void SetDiagonal(T value) {
#pragma unroll
    for (int r = 0; r < kSpan; ++r) {
      if (seat.row == seat.column) entries[r][r] = value;
    }
  }
};

}  // namespace sparsed::cuda
