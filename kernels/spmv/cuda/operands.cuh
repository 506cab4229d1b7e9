// What the multiplying kernels are given, and how they read it.
#pragma once

#include "kernels/runtime/cuda/overlap.cuh"
#include "kernels/runtime/cuda/reduce.cuh"
#include "kernels/spmv/cuda/tuning.h"
#include "kernels/spmv/plan.h"

namespace sparsed::cuda::spmv {

__device__ inline void PrefetchToL2(const void* address) {
  asm volatile("prefetch.global.L2 [%0];" ::"l"(address));
}

// A matrix with values of type V, for products in type T, which is at least as wide.
template <typename T, typename V>
struct Matrix {
  Matrix(const Layout& layout, const DeviceArray& values)
      : tiles(layout.tiling.tiles.data<Tile>()),
        code(layout.code.data<uint4>()),
        indices(layout.pattern.indices.data<int32_t>()),
        values(values.data<V>()),
        entries(layout.pattern.entries()),
        tile_count(static_cast<unsigned>(layout.tiling.count)),
        bulk_copies(layout.card.hopper),
        brief(HasSmallTiles(layout.pattern, layout.tiling)) {}

  __device__ Tile TileAt(unsigned index) const {
    const auto* from = reinterpret_cast<const uint4*>(tiles + index);
    const uint4 words[] = {__ldg(from), __ldg(from + 1)};
    if (threadIdx.x == 0 && index + kLookAhead < tile_count)
      PrefetchToL2(tiles + index + kLookAhead);
    Tile tile;
    memcpy(&tile, words, sizeof(tile));
    return tile;
  }

  const Tile* tiles;
  const uint4* code;
  const int32_t* indices;
  const V* values;
  int64_t entries;
  unsigned tile_count;
  bool bulk_copies;
  // Whether the next kernel may start as early as possible. Only for a short product: beside a long
  // one, its waiting blocks would crowd onto the few multiprocessors that have room.
  bool brief;
};

// result = alpha * A * x + beta * y + gamma * x.
template <typename T>
struct Product {
  Product() = default;
  explicit Product(const SpmvOperands& operands)
      : x(operands.x.data<T>()),
        y(operands.y.data<T>()),
        result(operands.result.data<T>()),
        alpha(static_cast<T>(operands.alpha)),
        beta(static_cast<T>(operands.beta)),
        gamma(static_cast<T>(operands.gamma)) {}

  __device__ T Scale(int64_t at, T sum) const {
    if (gamma != 0) return fma(alpha, sum, fma(gamma, x[at], beta * y[at]));
    return beta == 0 ? alpha * sum : fma(alpha, sum, beta * y[at]);
  }
  __device__ void Store(int64_t at, T sum) const { result[at] = Scale(at, sum); }

  const T* x;
  const T* y;
  T* result;
  T alpha;
  T beta;
  T gamma;
};

template <typename T, int kMax>
struct Products {
  __device__ unsigned size() const { return kMax == 1 ? 1 : count; }
  __device__ const Product<T>& operator[](unsigned i) const { return each[kMax == 1 ? 0 : i]; }

  Product<T> each[kMax];
  unsigned count;
  T* pieces;  // For each piece of a split row, its sum for each product.
};

// An element of x. An earlier kernel may write x while this one runs, which rules out __ldg, and
// the load must stay behind WaitForEarlierKernels.
__device__ inline float LoadX(const float* from) {
  float value;
  asm volatile("ld.global.f32 %0, [%1];" : "=f"(value) : "l"(from));
  return value;
}
__device__ inline double LoadX(const double* from) {
  double value;
  asm volatile("ld.global.f64 %0, [%1];" : "=d"(value) : "l"(from));
  return value;
}

// Hides how an address was formed. Otherwise nvcc forms it again for every load from it.
template <typename T>
__device__ T* Opaque(T* pointer) {
  asm("" : "+l"(pointer));
  return pointer;
}

// The block's dynamic shared memory.
template <typename T = std::byte>
__device__ T* SharedAt(int bytes = 0) {
  extern __shared__ uint4 dynamic_shared[];
  return reinterpret_cast<T*>(reinterpret_cast<std::byte*>(dynamic_shared) + bytes);
}

// The whole block calls it, once.
__device__ inline void StoreBlockSum(double value, double* to) {
  __shared__ double by_warp[kMaxThreads / kWarpSize];
  value = SumOverLanes(value);
  if (threadIdx.x % kWarpSize == 0) by_warp[threadIdx.x / kWarpSize] = value;
  __syncthreads();
  if (threadIdx.x != 0) return;
#pragma unroll 1
  for (int warp = 1; warp < blockDim.x / kWarpSize; ++warp) value += by_warp[warp];
  *to = value;
}

// log2 of the threads that each row can have, rounded down. Negative if rows outnumber threads.
__device__ inline int ThreadBitsPerRow(int rows, int threads) {
  return __clz(rows - 1) - __clz(threads - 1);
}

}  // namespace sparsed::cuda::spmv
