// Solves L L^T X = B for a panel of right-hand sides at a time. Downwards, step k is
//   X_k  = L_kk^-1 X_k        half a warp for each right-hand side
//   X_i -= L_ik X_k, i > k    a warp for each block
// and upwards it is the same with L^T.
#pragma once

#include <limits>

#include "kernels/batched/cuda/cholesky/blocked/eliminate.cuh"

namespace sparsed::cuda {

// Solves the first `columns` columns of X_k, with a lane for each row. Dividing the rows by their
// diagonal entries first leaves a chain of one shuffle and one multiply-add a row.
template <bool kUpwards, typename T>
__device__ void SolveDiagonalBlock(const Workplace<T>& place, int k, int columns) {
  if (place.warp() * 2 >= columns) return;
  const int r = threadIdx.x % kBlockOrder;
  const Block<T> block = place.Matrix(k, k);
  Line<T> line;
  block.ReadRow({r}, kUpwards, line);
  const T scale = ReciprocalRoot(place.Pivot(k * kBlockOrder + r));
#pragma unroll
  for (T& entry : line) entry *= scale;
  for (int pair = place.warp(); pair * 2 < columns; pair += blockDim.x / kWarpSize) {
    const int column = pair * 2 + Lane() / kBlockOrder;
    T x = place.Panel(k).At({r}, {column}) * scale;
#pragma unroll
    for (int step = 0; step < kBlockOrder - 1; ++step) {
      const int c = kUpwards ? kBlockOrder - 1 - step : step;
      const T finished = __shfl_sync(kFullWarp, x, c, kBlockOrder);
      if (kUpwards ? r < c : r > c) x = fma(-line[c], finished, x);
    }
    place.Panel(k).At({r}, {column}) = x;
    place.Diagonal().At({column}, {r}) = x;
  }
}

template <bool kUpwards, typename T>
__device__ void SubstitutePanel(const Workplace<T>& place, int columns) {
  const int side = place.side();
  for (int step = 0; step < side; ++step) {
    const int k = kUpwards ? side - 1 - step : step;
    SolveDiagonalBlock<kUpwards>(place, k, columns);
    __syncthreads();
    int i = (kUpwards ? 0 : k + 1) + place.warp();
    const int end = kUpwards ? k : side;
    if (i < end) {
      BlockProduct<T> product;
      product.Hold(place.Diagonal());
#pragma unroll 1
      for (; i < end; i += blockDim.x / kWarpSize) {
        product.Subtract(kUpwards ? place.Matrix(k, i) : place.Matrix(i, k), kUpwards,
                         place.Panel(i), false);
      }
    }
    __syncthreads();
  }
}

// Solves for `width` of the `stride` columns of the row-major `b` and `x`, or with `failed` fills
// them with NaN. The whole thread block calls it.
template <typename T>
__device__ void SubstituteBlocked(const Workplace<T>& place, int order, const T* b, T* x,
                                  int64_t stride, int64_t width, bool failed) {
  const int column = threadIdx.x % kBlockOrder;
  for (int64_t first = 0; first < width; first += kBlockOrder) {
    const int columns = static_cast<int>(min(width - first, int64_t{kBlockOrder}));
    // A thread stores the entries that it loads, so no barrier is needed between two panels.
    const auto for_each_entry = [&](auto visit) {
#pragma unroll 4
      for (int row = threadIdx.x / kBlockOrder; row < place.side() * kBlockOrder;
           row += blockDim.x / kBlockOrder) {
        visit(place.Panel(row / kBlockOrder).At({row % kBlockOrder}, {column}),
              row * stride + first + column, row < order && column < columns);
      }
    };
    for_each_entry([&](T& entry, int64_t at, bool real) { entry = real ? __ldg(b + at) : 0; });
    __syncthreads();
    SubstitutePanel<false>(place, columns);
    SubstitutePanel<true>(place, columns);
    for_each_entry([&](T entry, int64_t at, bool real) {
      if (real) x[at] = failed ? std::numeric_limits<T>::quiet_NaN() : entry;
    });
  }
}

}  // namespace sparsed::cuda
