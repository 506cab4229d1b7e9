// The arguments that the SpMV kernels share.
#pragma once

#include <cstdint>

#include "kernels/cuda/spmv/tiling.h"

namespace sparsed::cuda {

// One launch computes `columns` neighbouring columns of the result. Block b takes column
// b % columns of tile b / columns, so blocks that run together share a tile of A through L2.
template <typename T>
struct Product {
  const Tile* tiles;
  const uint16_t* row_ends;
  const int32_t* indices;
  const T* values;
  const T* x;
  const T* y;
  T* result;
  T alpha;
  T beta;
  unsigned stride;  // Of the rows of x, y and result.
  unsigned columns;
  unsigned blocks;

  // Each block's sums for rows that it shares with others: that which ends in its tile but began
  // earlier, and that which goes on after it. Null if no row is split.
  T* heads;
  T* tails;
  // Null unless the last block to finish is to add those sums up.
  unsigned* ticket;

  __device__ void Store(int64_t row, unsigned column, T sum) const {
    const int64_t at = row * stride + column;
    result[at] = beta == 0 ? alpha * sum : fma(alpha, sum, beta * y[at]);
  }
};

}  // namespace sparsed::cuda
