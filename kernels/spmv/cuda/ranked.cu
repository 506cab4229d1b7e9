// The kernel for scattered matrices in which a few columns hold many entries, as a graph's hubs do.
// Such a product is bound by its gathers from L2, and L1 cannot keep the hubs against the stream of
// misses. So x is copied in the order of its columns' ranks, which also packs it into fewer lines,
// and each block keeps the first elements in shared memory while its teams work through many tiles.
#include "kernels/spmv/cuda/entries.cuh"
#include "kernels/spmv/cuda/multiply.h"
#include "kernels/spmv/cuda/split_rows.cuh"

namespace sparsed::cuda::spmv {
namespace {

struct RankedTeam {
  __device__ unsigned index() const { return threadIdx.x / kMaxThreads; }
  __device__ unsigned thread() const { return threadIdx.x % kMaxThreads; }
  __device__ unsigned size() const { return kMaxThreads; }
  __device__ std::byte* shared() const { return SharedAt(index() * bytes); }
  __device__ void Sync() const {
    asm volatile("bar.sync %0, %1;" ::"r"(index() + 1), "n"(kMaxThreads) : "memory");
  }

  int bytes;
};

// a.indices and the product's x are by rank.
template <typename T, typename V>
__global__ void __launch_bounds__(kRankedTeams* kMaxThreads, 1)
    MultiplyRankedTiles(const Matrix<T, V> a, const Products<T, 1> products, const RankedTeam team,
                        const unsigned hot_count) {
  const Product<T>& product = products[0];
  T* hot = SharedAt<T>(kRankedTeams * team.bytes);
  WaitForEarlierKernels();
#pragma unroll 8
  for (unsigned i = threadIdx.x; i < hot_count; i += blockDim.x) hot[i] = __ldcg(product.x + i);
  __syncthreads();

  for (unsigned index = blockIdx.x * kRankedTeams + team.index(); index < a.tile_count;
       index += gridDim.x * kRankedTeams) {
    const Tile tile = a.TileAt(index);
    StageRows(a, tile, team);
    FormTerms(a, tile, team, a.indices + (tile.entry - tile.skipped()),
              [&](unsigned rank) { return *(rank < hot_count ? hot + rank : product.x + rank); });
    SumTerms(a, team, [&](const Tile& done, int row, T sum) {
      if (done.piece < 0) return product.Store(row, sum);
      products.pieces[done.piece] = sum;
    });
    team.Sync();  // The terms have been summed.
  }
}

template <typename T, typename V>
absl::Status LaunchRanked(const Layout& layout, const SpmvOperands& operands, Stream& stream) {
  const int64_t used = layout.ranking.columns.size();
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray packed, stream.Allocate(DTypeOf<T>(), used));
  const int32_t* columns = layout.ranking.columns.data<int32_t>();
  const T* x = operands.x.data<T>();
  T* by_rank = packed.data<T>();
  SPARSED_RETURN_IF_ERROR(
      ForEach(used, stream, [=] __device__(int64_t rank) { by_rank[rank] = x[columns[rank]]; }));

  Matrix<T, V> a(layout, operands.values);
  a.indices = layout.ranking.indices.data<int32_t>();
  Products<T, 1> products{{Product<T>(operands)}, 1};
  products.each[0].x = by_rank;
  const DeviceProperties& card = layout.card;
  const RankedTeam team{layout.stats.vector_bytes[kPrecision<T>]};
  const int bytes = std::min(kRankedSharedBytes, card.shared_bytes);
  const auto hot_count = static_cast<unsigned>(
      std::min<int64_t>(used, (bytes - kRankedTeams * team.bytes) / sizeof(T)));
  const int64_t waves = CeilDiv(a.tile_count, kRankedTilesPerBlock * card.multiprocessors);
  SPARSED_CUDA_TRY(cudaFuncSetAttribute(MultiplyRankedTiles<T, V>,
                                        cudaFuncAttributeMaxDynamicSharedMemorySize, bytes));
  return WithSplitRows(layout, 1, products, stream, [&] {
    return LaunchKernel(
        MultiplyRankedTiles<T, V>,
        {dim3(waves * card.multiprocessors), kRankedTeams * kMaxThreads, bytes, card.hopper},
        stream, a, products, team, hot_count);
  });
}

}  // namespace

absl::Status MultiplyRanked(const Layout& layout, const SpmvOperands& product, Stream& stream) {
  return VisitPrecisions(product.result, product.values, [&]<typename T, typename V>(T, V) {
    return LaunchRanked<T, V>(layout, product, stream);
  });
}

}  // namespace sparsed::cuda::spmv
