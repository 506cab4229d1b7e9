// The elimination, one column of blocks at a time. Step k is
//   A_kk = L_kk L_kk^T        one warp
//   W_i  = A_ik L_kk^-T       a thread for each row, by substitution
//   A_ij -= W_i W_j^T         a warp for each block
// A factor takes i, j > k, and keeps W_i as L_ik. An inverse takes every i and j, with -I for A_kk
// in the second line, and zero for row and column k in the third. That is the sweep operator of
// ../sweep.cuh with 16 updates applied at once, and it leaves -A^-1.
#pragma once

#include "kernels/batched/cuda/cholesky/blocked/product.cuh"

namespace sparsed::cuda {

// 1 / sqrt(x) for a good pivot, to about one unit in the last place: the hardware's estimate and
// one step of Newton's or Halley's method. The library's forms branch for other arguments, and
// nothing is scheduled across a branch.
__device__ inline float ReciprocalRoot(float x) {
  float y;
  asm("rsqrt.approx.ftz.f32 %0, %1;" : "=f"(y) : "f"(x));
  return fmaf(fmaf(-x * y, y, 1), y / 2, y);
}
__device__ inline double ReciprocalRoot(double x) {
  double y;
  asm("rsqrt.approx.ftz.f64 %0, %1;" : "=d"(y) : "d"(x));
  const double error = fma(-x * y, y, 1.0);
  return fma(fma(error, 0.375, 0.5), error * y, y);
}

// line[j] -= line[k] * L(j, k) for j > k.
template <typename T>
__device__ void SubtractColumn(Block<T> diagonal, int k, Line<T>& line) {
  Line<T> column;
  diagonal.ReadRow({0, k}, false, column);
#pragma unroll
  for (int j = 0; j < kBlockOrder; ++j) {
    if (j > k) line[j] = fma(-line[k], column[j], line[j]);
  }
}

// Sets Diagonal and the pivots from block (k, k), and with `keep` replaces that by its factor. One
// warp calls it, with a lane for each row. Everything else waits for this chain, so each lane keeps
// its diagonal entry apart: the next pivot is then on its way before the column has passed through
// shared memory.
template <typename T>
__device__ void FactorDiagonalBlock(const Workplace<T>& place, int k, bool keep) {
  const int r = threadIdx.x % kBlockOrder;
  const bool writes = Lane() < kBlockOrder;
  const Block<T> block = place.Matrix(k, k);
  Line<T> line;
  block.ReadRow({r}, false, line);
  T own_pivot = block.At({r}, {r});
  T scale = ReciprocalRoot(__shfl_sync(kFullWarp, own_pivot, 0));
#pragma unroll
  for (int c = 0; c < kBlockOrder; ++c) {
    line[c] = r > c ? line[c] * scale : 0;
    own_pivot = fma(-line[c], line[c], own_pivot);
    const T next_pivot = __shfl_sync(kFullWarp, own_pivot, c + 1);
    if (writes) place.Diagonal().At({0, c}, {r}) = r == c ? scale : line[c];
    __syncwarp();
    SubtractColumn(place.Diagonal(), c, line);
    scale = ReciprocalRoot(next_pivot);
  }
  if (!writes) return;
  place.Pivot(k * kBlockOrder + r) = own_pivot;
  if (!keep) return;
  block.WriteRow({r}, line);
  block.At({r}, {r}) = sqrt(own_pivot);
}

// Sets Diagonal from a block (k, k) that is a factor already. One warp calls it.
template <typename T>
__device__ void AdoptDiagonalBlock(const Workplace<T>& place, int k) {
  const int r = threadIdx.x % kBlockOrder;
  const Block<T> block = place.Matrix(k, k);
  const T reciprocal = 1 / block.At({r}, {r});
#pragma unroll 1
  for (int c = Lane() / kBlockOrder; c < kBlockOrder; c += 2) {
    place.Diagonal().At({c}, {r}) = r == c ? reciprocal : block.At({r}, {c});
  }
}

// Sets the pivots of a factor that was given. A row's pivot is bad if its diagonal entry is not
// positive, or any of its entries is not finite.
template <typename T>
__device__ void AdoptPivots(const Workplace<T>& place) {
  for (int row = threadIdx.x; row < place.side() * kBlockOrder; row += blockDim.x) {
    const int i = row / kBlockOrder;
    const int r = row % kBlockOrder;
    const T root = place.Matrix(i, i).At({r}, {r});
    T pivot = root * fabs(root);
#pragma unroll 1
    for (int j = 0; j <= i; ++j) {
      Line<T> line;
      place.Matrix(i, j).ReadRow({r}, false, line);
      // Zero times NaN or infinity is NaN.
#pragma unroll
      for (const T entry : line) pivot = fma(entry, T{0}, pivot);
    }
    place.Pivot(row) = pivot;
  }
}

// Leaves W in the panel. Above the diagonal, column k is held as row k.
template <typename T>
__device__ void SolvePanel(const Workplace<T>& place, int k, bool invert, bool factored) {
  const int first = invert ? 0 : (k + 1) * kBlockOrder;
  for (int row = first + threadIdx.x; row < place.side() * kBlockOrder; row += blockDim.x) {
    const int i = row / kBlockOrder;
    const int r = row % kBlockOrder;
    Line<T> line;
    if (i > k) {
      place.Matrix(i, k).ReadRow({r}, false, line);
    } else if (i < k) {
      place.Matrix(k, i).ReadRow({r}, true, line);
    } else {
#pragma unroll
      for (int c = 0; c < kBlockOrder; ++c) line[c] = c == r ? T{-1} : T{0};
    }
    if (!factored || i <= k) {
#pragma unroll
      for (int c = 0; c < kBlockOrder; ++c) {
        line[c] *= place.Diagonal().At({0, c}, {0, c});
        SubtractColumn(place.Diagonal(), c, line);
      }
    }
    place.Panel(i).WriteRow({r}, line);
    if (!invert) place.Matrix(i, k).WriteRow({r}, line);
  }
}

struct Run {
  int begin;
  int length;
};

// A warp's part of `blocks` updates. The quotients are small, so those of floats are exact, and
// quicker.
__device__ inline Run RunOf(int warp, int blocks, const UpdateShares& shares) {
  const auto divide = [](int a, int b) { return static_cast<int>(__fdividef(a + 0.5f, b)); };
  int workers = blockDim.x / kWarpSize - 1;  // Beside warp 0.
  int first = 0;
  if (shares.reserve_scheduler) {
    if (warp % kSchedulers == 0) return {0, 0};
    warp -= warp / kSchedulers;
    workers -= workers / kSchedulers;
  } else {
    first = max(0, divide(blocks + shares.diagonal_cost, workers + 1) - shares.diagonal_cost);
    if (warp == 0) return {0, first};
  }
  const int begin = divide((warp - 1) * (blocks - first), workers);
  return {first + begin, divide(warp * (blocks - first), workers) - begin};
}

// Subtracts W W^T from all blocks but the next diagonal one. The warps take runs of them, counted
// column by column. A factor that was given has had the updates right of column k.
template <typename T>
__device__ void UpdateBlocks(const Workplace<T>& place, int k, bool invert, bool factored,
                             const UpdateShares& shares) {
  const int side = place.side();
  int j = invert ? 0 : k + 1;
  const int blocks = BlocksInTriangle(side - j) - (factored ? BlocksInTriangle(side - k - 1) : 0);
  const auto [begin, length] = RunOf(place.warp(), blocks, shares);
  if (length == 0) return;
  int i = j + begin;
  while (i >= side) i -= side - ++j;
  for (int left = length; left > 0; i = ++j) {
    BlockProduct<T> product;
    product.Hold(place.Panel(j));
    const int end = min(side, i + left);
    left -= end - i;
    if (i == k + 1 && j == k + 1) ++i;
#pragma unroll 1
    for (; i < end; ++i) {
      product.Subtract(place.Panel(i), false, place.Matrix(i, j), i == k || j == k);
    }
  }
}

// Leaves L, or with `invert` the lower triangle of -A^-1. `factored` goes only with `invert`. The
// whole thread block calls it after a barrier, and it ends with one. Nothing here looks at a
// pivot's sign: a bad one spoils only its own matrix.
//
// Warp 0 looks ahead: it updates and factors the next diagonal block while the others update the
// rest. They then call meanwhile(i), once for each row of blocks.
template <typename T, typename Meanwhile>
__device__ void Eliminate(const Workplace<T>& place, bool invert, bool factored,
                          const UpdateShares& shares, Meanwhile meanwhile) {
  const int steps = invert ? place.side() : place.side() - 1;
  for (int k = -1; k < steps; ++k) {
    if (k >= 0) {
      SolvePanel(place, k, invert, factored);
      __syncthreads();
    }
    if (const int next = k + 1; place.warp() == 0 && next < place.side()) {
      if (k >= 0 && !factored) {
        BlockProduct<T> product;
        product.Hold(place.Panel(next));
        product.Subtract(place.Panel(next), false, place.Matrix(next, next), false);
        __syncwarp();  // Other lanes have updated this one's row.
      }
      factored ? AdoptDiagonalBlock(place, next) : FactorDiagonalBlock(place, next, !invert);
    }
    if (k >= 0) UpdateBlocks(place, k, invert, factored, shares);
    if (place.warp() > 0 && k + 1 < place.side()) meanwhile(k + 1);
    __syncthreads();
  }
}

}  // namespace sparsed::cuda
