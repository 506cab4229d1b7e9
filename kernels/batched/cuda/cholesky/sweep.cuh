// The elimination in registers.
//
// Inverting is the sweep operator (Goodnight, "A Tutorial on the SWEEP Operator", The American
// Statistician, 1979). Step k subtracts v * v^T / d from the whole triangle, where v is column k
// and d its pivot. Below and right of the pivot that is a step of A = L * D * L^T, left of it a
// step of inverting L, and above it a term of L^-T * D^-1 * L^-1. So it does the arithmetic of
// LAPACK's potrf and potri in one loop, whose steps all look alike and keep every thread busy.
#pragma once

#include "kernels/batched/cuda/cholesky/exchange.cuh"
#include "kernels/batched/cuda/cholesky/fragment.cuh"

namespace sparsed::cuda {

__device__ inline float Reciprocal(float x) { return __frcp_rn(x); }
__device__ inline double Reciprocal(double x) { return __drcp_rn(x); }

// Hands column k = block * kSide + seat to the team. Its owners zero their entries and publish -1
// in the pivot's place, so that the common update leaves v / d in the column and -1 / d on the
// diagonal with no special case.
template <bool kInvert, typename T, int kSide, int kSpan, typename TeamExchange>
__device__ void PublishColumn(Fragment<T, kSide, kSpan>& a, int block, int seat,
                              TeamExchange& exchange) {
  const int k = block * kSide + seat;
  const bool in_column = a.seat.column == seat;
  // Above the diagonal, the column is held as row k.
  const bool in_row = kInvert && a.seat.row == seat;
  const auto hand_over = [&](bool owner, T& entry, int to_block, int to_seat, T value) {
    exchange.PublishIf(owner, k, to_block, to_seat, value);
    if (owner) entry = 0;
  };

  T& corner = a.entries[block][block];
  const bool on_diagonal = a.seat.row == a.seat.column;
  const bool in_triangle = a.seat.column <= a.seat.row;
  exchange.PublishPivotIf(on_diagonal & in_column, k, corner);
  if constexpr (kInvert) {
    hand_over(in_triangle & (in_column | in_row), corner, block, a.seat.row + a.seat.column - seat,
              on_diagonal ? -1 : corner);
  } else {
    // Zeros above the diagonal leave the finished columns of L as they are.
    hand_over(in_column, corner, block, a.seat.row, on_diagonal ? -1 : (in_triangle ? corner : 0));
  }
#pragma unroll
  for (int i = 0; i < kSpan; ++i) {
    if (i > block) hand_over(in_column, a.entries[i][block], i, a.seat.row, a.entries[i][block]);
    if (i < block && kInvert) {
      hand_over(in_row, a.entries[block][i], i, a.seat.column, a.entries[block][i]);
    }
  }
}

// Leaves -A^-1 in the team's fragments; or without kInvert, the unit triangle L with -1 / D on its
// diagonal. Dividing before multiplying keeps every product near the size of the entries. Nothing
// here looks at a pivot's sign: a bad one spoils only its own matrix, and Judge finds it.
template <bool kInvert, typename T, int kSide, int kSpan, typename TeamExchange>
__device__ void Sweep(Fragment<T, kSide, kSpan>& a, TeamExchange& exchange) {
  // Registers cannot be indexed at run time, so each block of columns has its own code.
#pragma unroll
  for (int block = 0; block < kSpan; ++block) {
    const int first = kInvert ? 0 : block;
    const int seats =
        IsWholeBlock(kSide, kSpan, block) ? kSide : min(kSide, a.order - block * kSide);
#pragma unroll 1
    for (int seat = 0; seat < seats; ++seat) {
      const int k = block * kSide + (kSide == 1 ? 0 : seat);
      PublishColumn<kInvert>(a, block, kSide == 1 ? 0 : seat, exchange);
      exchange.Synchronize();
      const T scale = -Reciprocal(exchange.Pivot(k));
      T by_row[kSpan];
      T by_column[kSpan];
      exchange.Fetch(k, first, a.seat.row, by_row);
      exchange.Fetch(k, first, a.seat.column, by_column);
#pragma unroll
      for (int c = 0; c < kSpan; ++c) {
#pragma unroll
        for (int r = c; r < kSpan; ++r) {
          if (c >= first) a.entries[r][c] = fma(by_row[r], by_column[c] * scale, a.entries[r][c]);
        }
      }
    }
  }
}

// Given the Cholesky factor L * sqrt(D), leaves the same state as Sweep without kInvert. A row's
// pivot is bad if its diagonal entry is not positive, or any of its entries is not finite.
template <typename T, int kSide, int kSpan, typename TeamExchange>
__device__ void AdoptFactor(Fragment<T, kSide, kSpan>& a, TeamExchange& exchange) {
  const bool on_diagonal = a.seat.row == a.seat.column;
#pragma unroll
  for (int r = 0; r < kSpan; ++r) {
    const T root = a.entries[r][r];
    exchange.PublishPivotIf(on_diagonal & (a.Row(r) < a.order), a.Row(r), root * fabs(root));
  }
  exchange.Synchronize();
#pragma unroll
  for (int r = 0; r < kSpan; ++r) {
    bool spoiled = false;
#pragma unroll
    for (int c = 0; c <= r; ++c) spoiled |= a.Column(c) < a.Row(r) && !isfinite(a.entries[r][c]);
    if (spoiled && a.Row(r) < a.order) exchange.PublishPivotIf(true, a.Row(r), NAN);
  }
  exchange.Synchronize();
#pragma unroll
  for (int c = 0; c < kSpan; ++c) {
    const T pivot = exchange.Pivot(min(a.Column(c), a.order - 1));
    const T scale = Reciprocal(sqrt(pivot));
#pragma unroll
    for (int r = c; r < kSpan; ++r) a.entries[r][c] *= scale;
    if (on_diagonal) a.entries[c][c] = -Reciprocal(pivot);
  }
}

}  // namespace sparsed::cuda
