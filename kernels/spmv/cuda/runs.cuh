// Multiplies a staged tile of runs. Neighbouring threads take neighbouring rows, so a warp's loads
// of x fall on one or two lines, and an entry costs no memory traffic but its value.
#pragma once

#include "kernels/runtime/cuda/reduce.cuh"
#include "kernels/spmv/cuda/staged.cuh"

namespace sparsed::cuda::spmv {

// Each row has kLanes lanes, which take its entries round-robin.
template <int kLanes, typename V, typename T, int kVectors, typename Store>
__device__ void SumRuns(const Tile& tile, const T* const (&x)[kVectors], Store store) {
  constexpr int kLoads = kVectors == 1 ? kRunLoads : kWideLoads;
  const int lane = threadIdx.x % kLanes;
#pragma unroll 1
  for (int at = threadIdx.x; (at & -kWarpSize) < tile.rows * kLanes; at += blockDim.x) {
    const int index = static_cast<unsigned>(at) / kLanes;
    const StagedRow<V> row = Staged<V>::RowOfRun(tile, min(index, tile.rows - 1));
    const V* values = row.values + lane;
    const uint32_t* list = SharedAt<uint32_t>() + row.list + lane;
    const T* from[kVectors];
    for (int k = 0; k < kVectors; ++k) from[k] = Opaque(x[k] + row.shift);

    T sums[kVectors] = {};
#pragma unroll 1
    for (int left = row.length - lane; left > 0; left -= kLoads * kLanes) {
      T loaded[kLoads][kVectors] = {};
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        if (i > 0 && i * kLanes >= left) continue;
        for (int k = 0; k < kVectors; ++k) loaded[i][k] = LoadX(from[k] + list[i * kLanes]);
      }
#pragma unroll
      for (int i = 0; i < kLoads; ++i) {
        if (i > 0 && i * kLanes >= left) continue;
        const T value = values[i * kLanes];
        for (int k = 0; k < kVectors; ++k) sums[k] = fma(value, loaded[i][k], sums[k]);
      }
      values += kLoads * kLanes;
      list += kLoads * kLanes;
    }
#pragma unroll
    for (int k = 0; k < kVectors; ++k) {
      const T sum = SumOverLanes(sums[k], kLanes);
      if (lane == 0 && index < tile.rows) store(k, tile.row + index, sum);
    }
  }
}

// Calls store(vector, row, sum) for each. A sum has the same bits for any number of vectors.
template <typename V, typename T, int kVectors, typename Store>
__device__ void MultiplyRuns(const Tile& tile, const T* const (&x)[kVectors], Store store) {
  const int bits = ThreadBitsPerRow(tile.rows, blockDim.x);
  if (bits <= 0) return SumRuns<1, V>(tile, x, store);
  if (bits == 1) return SumRuns<2, V>(tile, x, store);
  if (bits == 2) return SumRuns<4, V>(tile, x, store);
  SumRuns<8, V>(tile, x, store);
}

}  // namespace sparsed::cuda::spmv
