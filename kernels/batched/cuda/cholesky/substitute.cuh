// Solves with a factor that lies in shared memory.
#pragma once

#include "kernels/batched/cuda/cholesky/tuning.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace sparsed::cuda {

// Each kSide consecutive lanes take kColumns columns through both substitutions in their registers,
// with the rows distributed cyclically. A finished row travels by shuffle, so no barrier is needed.
template <typename T, int kSide, int kSpan, int kColumns>
__device__ void SubstituteInRounds(const T* factor, int order, const T* b, T* x, int64_t stride,
                                   int64_t width, int member) {
  const int lane = member % kSide;
  const auto row_start = [](int i) { return i * (i + 1) >> 1; };
  const auto row_of = [&](int r) { return r * kSide + lane; };

  for (int64_t first = member / kSide * kColumns; __any_sync(kFullWarp, first < width);
       first += kSide * kColumns) {
    T rows[kSpan][kColumns];
    const auto for_each_entry = [&](auto visit) {
#pragma unroll
      for (int r = 0; r < kSpan; ++r) {
#pragma unroll
        for (int c = 0; c < kColumns; ++c) {
          visit(rows[r][c], row_of(r) * stride + first + c, row_of(r) < order && first + c < width);
        }
      }
    };
    // Subtracts multiples of row block * kSide + seat from those below it, or those above it.
    const auto eliminate = [&](int block, int seat, bool downwards) {
      const int k = block * kSide + seat;
      T finished[kColumns];
#pragma unroll
      for (int c = 0; c < kColumns; ++c) {
        finished[c] =
            kSide == 1 ? rows[block][c] : __shfl_sync(kFullWarp, rows[block][c], seat, kSide);
      }
#pragma unroll
      for (int r = 0; r < kSpan; ++r) {
        const bool beyond = r == block ? (downwards ? lane > seat : lane < seat)
                                       : (downwards ? r > block : r < block);
        if (!beyond) continue;
        const T multiple = downwards ? factor[row_start(min(row_of(r), order - 1)) + k]
                                     : factor[row_start(k) + row_of(r)];
#pragma unroll
        for (int c = 0; c < kColumns; ++c) rows[r][c] = fma(-multiple, finished[c], rows[r][c]);
      }
    };

    for_each_entry([&](T& entry, int64_t at, bool real) { entry = real ? b[at] : 0; });
#pragma unroll
    for (int block = 0; block < kSpan; ++block) {
      const int seats =
          IsWholeBlock(kSide, kSpan, block) ? kSide : min(kSide, order - block * kSide);
#pragma unroll 1
      for (int seat = 0; seat < seats; ++seat) eliminate(block, seat, true);
    }
#pragma unroll
    for (int r = 0; r < kSpan; ++r) {
      const int i = min(row_of(r), order - 1);
#pragma unroll
      for (int c = 0; c < kColumns; ++c) rows[r][c] *= -factor[row_start(i) + i];
    }
#pragma unroll
    for (int block = kSpan - 1; block >= 0; --block) {
      const int seats =
          IsWholeBlock(kSide, kSpan, block) ? kSide : min(kSide, order - block * kSide);
#pragma unroll 1
      for (int seat = seats - 1; seat >= 0; --seat) eliminate(block, seat, false);
    }
    for_each_entry([&](T entry, int64_t at, bool real) {
      if (real) x[at] = entry;
    });
  }
}

// Solves L * D * L^T * X = B for one team, of which this is thread `member`. `factor` is the packed
// lower triangle that Sweep leaves, and `x` may be `b`. It takes `width` of the `stride` columns
// of a row. The whole warp calls it, with a width of zero in a team that has no matrix.
template <typename T, int kSide, int kSpan>
__device__ void Substitute(const T* factor, int order, const T* b, T* x, int64_t stride,
                           int64_t width, int member) {
  if (kSide > 1 && stride <= kSide) {
    SubstituteInRounds<T, kSide, kSpan, 1>(factor, order, b, x, stride, width, member);
  } else {
    SubstituteInRounds<T, kSide, kSpan, ColumnsPerThread(kSide)>(factor, order, b, x, stride, width,
                                                                 member);
  }
}

}  // namespace sparsed::cuda
