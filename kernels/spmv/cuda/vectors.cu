// The kernels for vectors. A block takes a tile, by the route that its form calls for.
#include "kernels/spmv/cuda/entries.cuh"
#include "kernels/spmv/cuda/multiply.h"
#include "kernels/spmv/cuda/runs.cuh"
#include "kernels/spmv/cuda/split_rows.cuh"

namespace sparsed::cuda::spmv {
namespace {

// Neighbouring blocks take the same tile for kVectors products each, and so share it through L2.
template <typename T, typename V, int kMax, int kVectors, int kResident>
__global__ void __launch_bounds__(kMaxThreads, kResident)
    MultiplyTile(const Matrix<T, V> a, const __grid_constant__ Products<T, kMax> products) {
  const unsigned groups = (products.size() + kVectors - 1) / kVectors;
  const unsigned first = blockIdx.x % groups * kVectors;
  const unsigned count = kVectors == 1 ? 1 : min(kVectors, products.size() - first);
  const Tile tile = a.TileAt(blockIdx.x / groups);
  if (tile.has_runs()) {
    Staged<V>::Load(a, tile);
    LetNextKernelStart();
    const T* x[kVectors];
    for (unsigned k = 0; k < kVectors; ++k) x[k] = products[first + min(k, count - 1)].x;
    return MultiplyRuns<V>(tile, x, [&](unsigned k, int row, T sum) {
      if (k < count) products[first + k].Store(row, sum);
    });
  }
#pragma unroll 1
  for (unsigned k = first; k < first + count; ++k) {
    if (k > first) __syncthreads();  // The terms of the last vector have been summed.
    MultiplyEntries(a, tile, products[k].x, [&](const Tile& done, int row, T sum) {
      if (done.piece < 0) return products[k].Store(row, sum);
      products.pieces[int64_t{done.piece} * products.size() + k] = sum;
    });
  }
}

template <typename T, typename V>
__global__ void __launch_bounds__(kMaxThreads, kVectorBlocks<T>)
    MultiplyTileAndDot(const Matrix<T, V> a, const T* x, T* result, double* dots) {
  double dot = 0;
  const auto store = [&](const auto&, int row, T sum) {
    dot = fma(static_cast<double>(LoadX(x + row)), static_cast<double>(sum), dot);
    result[row] = sum;
  };
  const Tile tile = a.TileAt(blockIdx.x);
  if (tile.has_runs()) {
    Staged<V>::Load(a, tile);
    LetNextKernelStart();
    const T* vectors[] = {x};
    MultiplyRuns<V>(tile, vectors, store);
  } else {
    MultiplyEntries(a, tile, x, store);
  }
  StoreBlockSum(dot, dots + blockIdx.x);
}

template <typename T>
LaunchShape ShapeFor(const Layout& layout, int64_t blocks_per_tile) {
  return {dim3(layout.tiling.count * blocks_per_tile), VectorThreads(layout, DTypeOf<T>()),
          layout.stats.vector_bytes[kPrecision<T>], layout.card.hopper};
}

template <typename T, typename V, int kMax, int kVectors, int kResident>
absl::Status LaunchTiles(const Layout& layout, std::span<const SpmvOperands> operands,
                         Stream& stream) {
  Products<T, kMax> products{.count = static_cast<unsigned>(operands.size())};
  for (unsigned k = 0; k < products.count; ++k) products.each[k] = Product<T>(operands[k]);
  return WithSplitRows(layout, products.count, products, stream, [&] {
    return LaunchKernel(MultiplyTile<T, V, kMax, kVectors, kResident>,
                        ShapeFor<T>(layout, CeilDiv(products.count, kVectors)), stream,
                        Matrix<T, V>(layout, operands[0].values), products);
  });
}

}  // namespace

absl::StatusOr<bool> HasHopperCode() {
  cudaFuncAttributes attributes;
  SPARSED_CUDA_TRY(cudaFuncGetAttributes(&attributes, MultiplyTile<double, double, 1, 1, kBlocks>));
  return attributes.ptxVersion >= 90;
}

absl::Status MultiplyVector(const Layout& layout, const SpmvOperands& product, Stream& stream) {
  return VisitPrecisions(product.result, product.values, [&]<typename T, typename V>(T, V) {
    const auto launch = HasManyTiles(layout) ? LaunchTiles<T, V, 1, 1, kVectorBlocks<T>>
                                             : LaunchTiles<T, V, 1, 1, kBlocks>;
    return launch(layout, {&product, 1}, stream);
  });
}

absl::Status MultiplyVectors(const Layout& layout, std::span<const SpmvOperands> products,
                             Stream& stream) {
  if (products.size() == 1) return MultiplyVector(layout, products[0], stream);
  return VisitReal(products[0].result.dtype(), [&]<typename T>(T) {
    const auto launch = IsMostlyRuns(layout)
                            ? LaunchTiles<T, T, kMaxVectors, kVectorsPerBlock, kSharingBlocks>
                            : LaunchTiles<T, T, kMaxVectors, 1, kVectorBlocks<T>>;
    return launch(layout, products, stream);
  });
}

absl::Status MultiplyVectorAndDot(const Layout& layout, const SpmvOperands& product,
                                  const DeviceArray& dots, Stream& stream) {
  return VisitPrecisions(product.result, product.values, [&]<typename T, typename V>(T, V) {
    return LaunchKernel(MultiplyTileAndDot<T, V>, ShapeFor<T>(layout, 1), stream,
                        Matrix<T, V>(layout, product.values), product.x.data<T>(),
                        product.result.data<T>(), dots.data<double>());
  });
}

}  // namespace sparsed::cuda::spmv
