// Finishes the rows that several tiles share, by adding up the tiles' sums in a fixed order.
#pragma once

#include "kernels/cuda/runtime/reduce.cuh"
#include "kernels/cuda/spmv/product.cuh"

namespace sparsed::cuda {

// Finishes the split rows that end in blocks `first` to first + kThreads - 1 of the product. A
// thread adds up a row of few pieces alone; the whole block takes the others one by one.
template <int kThreads, typename T>
__device__ void JoinRows(const Product<T>& product, unsigned first) {
  constexpr int kMostPiecesAlone = 16;
  __shared__ unsigned long_rows[kThreads];
  __shared__ int long_row_count;
  const auto sum_tails = [&](unsigned block, int pieces, int start, int step) {
    T sum = 0;
#pragma unroll 8
    for (int back = 1 + start; back <= pieces; back += step) {
      sum += __ldcg(&product.tails[block - back * product.columns]);
    }
    return sum;
  };
  const auto store = [&](unsigned block, const Tile& tile, T tails) {
    product.Store(tile.row, block % product.columns, tails + __ldcg(&product.heads[block]));
  };

  if (threadIdx.x == 0) long_row_count = 0;
  __syncthreads();
  if (const unsigned block = first + threadIdx.x; block < product.blocks) {
    const Tile* tile = &product.tiles[block / product.columns];
    const int pieces = tile[1].row > tile->row ? tile->earlier_tiles : 0;
    if (pieces > kMostPiecesAlone) {
      long_rows[atomicAdd(&long_row_count, 1)] = block;  // Their order changes no row's sum.
    } else if (pieces > 0) {
      store(block, *tile, sum_tails(block, pieces, 0, 1));
    }
  }
  __syncthreads();
  for (int i = 0; i < long_row_count; ++i) {
    const unsigned block = long_rows[i];
    const Tile tile = product.tiles[block / product.columns];
    const T sum =
        SumOverBlock<kThreads>(sum_tails(block, tile.earlier_tiles, threadIdx.x, kThreads));
    if (threadIdx.x == 0) store(block, tile, sum);
  }
  __syncthreads();  // The list has been read before a next call empties it.
}

template <int kThreads, typename T>
__global__ void __launch_bounds__(kThreads) JoinRowsKernel(const Product<T> product) {
  JoinRows<kThreads>(product, blockIdx.x * kThreads);
}

}  // namespace sparsed::cuda
