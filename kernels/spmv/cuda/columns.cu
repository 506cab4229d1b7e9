// The kernel for several columns. A block stages its tile once. Neighbouring lanes then take the
// same entry for neighbouring columns, so that they read a row of x in one piece.
#include "kernels/spmv/cuda/multiply.h"
#include "kernels/spmv/cuda/split_rows.cuh"
#include "kernels/spmv/cuda/staged.cuh"

namespace sparsed::cuda::spmv {
namespace {

// The neighbouring columns that one lane takes.
template <typename T, int kCount>
struct alignas(kCount * sizeof(T)) Strip {
  // Adds up the strips of lanes that differ in the bits from `low` up to `high`.
  __device__ void SumOverLanes(int low, int high) {
#pragma unroll 1
    for (int distance = 1 << low; distance < 1 << high; distance *= 2) {
      for (T& value : values) value += __shfl_xor_sync(kFullWarp, value, distance);
    }
  }

  T values[kCount];
};

// One lane's view of a tile's product with up to 32 strips.
template <typename T, typename V, int kCount, Form kForm>
struct StripProduct {
  using Sum = Strip<T, kCount>;

  // Sums the row's entries first, first + step, and so on.
  __device__ Sum SumRow(const StagedRow<V>& row, int first, int step) const {
    Sum sum{};
#pragma unroll 1
    for (int at = first; at < row.length; at += kWideLoads * step) {
      Sum x[kWideLoads] = {};
#pragma unroll
      for (int i = 0; i < kWideLoads; ++i) {
        if (i > 0 && at + i * step >= row.length) continue;
        const unsigned index =
            row.shift + Staged<V>::template ColumnAt<kForm>(row.list + at + i * step);
        x[i] = *reinterpret_cast<const Sum*>(products[0].x + column + uint64_t{width} * index);
      }
#pragma unroll
      for (int i = 0; i < kWideLoads; ++i) {
        if (i > 0 && at + i * step >= row.length) continue;
        const T value = row.values[at + i * step];
        for (int k = 0; k < kCount; ++k) sum.values[k] = fma(value, x[i].values[k], sum.values[k]);
      }
    }
    return sum;
  }

  __device__ StagedRow<V> RowAt(int row) const {
    return Staged<V>::template RowAt<kForm>(tile, row);
  }

  __device__ void Store(int row, Sum sum) const {
    if (!owns_strip) return;
    if (tile.piece >= 0) {
      T* to = products.pieces + int64_t{width} * tile.piece + column;
      for (int k = 0; k < kCount; ++k) to[k] = sum.values[k];
      return;
    }
    const int64_t at = int64_t{width} * (tile.row + row) + column;
    for (int k = 0; k < kCount; ++k) sum.values[k] = products[0].Scale(at + k, sum.values[k]);
    // __stcs keeps the result from pushing x out of L2.
    using Bits = std::conditional_t<kCount == 1, T, uint4>;
    __stcs(reinterpret_cast<Bits*>(products[0].result + at), reinterpret_cast<const Bits&>(sum));
  }

  // All the warps share the tile's only row.
  __device__ void MultiplyOneRow(Sum (*by_warp)[kWarpSize]) const {
    Sum sum = SumRow(RowAt(0), threadIdx.x >> strip_bits, blockDim.x >> strip_bits);
    sum.SumOverLanes(strip_bits, 5);
    __syncthreads();  // The sums of an earlier call have been read.
    by_warp[threadIdx.x / kWarpSize][threadIdx.x % kWarpSize] = sum;
    __syncthreads();
    if (threadIdx.x >> strip_bits != 0) return;
    for (int warp = 1; warp < blockDim.x / kWarpSize; ++warp) {
      for (int k = 0; k < kCount; ++k) sum.values[k] += by_warp[warp][threadIdx.x].values[k];
    }
    Store(0, sum);
  }

  // A row gets a lane for each strip, and several such sets if there are threads to spare.
  __device__ void MultiplyRows() const {
    const int bits = min(5, max(strip_bits, ThreadBitsPerRow(tile.rows, blockDim.x)));
    const int lane = threadIdx.x % kWarpSize;
    const int lane_in_row = lane & ((1 << bits) - 1);
    const int sets = 1 << (bits - strip_bits);
    const int longest = bits == 5 ? Tile::kCapacity : max(16 * sets, 2 * tile.entries / tile.rows);
#pragma unroll 1
    for (int first = (threadIdx.x - lane) >> bits; first < tile.rows; first += blockDim.x >> bits) {
      const int index = first + (lane >> bits);
      StagedRow<V> row = RowAt(min(index, tile.rows - 1));
      // A row much longer than its neighbours would keep them waiting: the whole warp sums it.
      const bool is_long = index < tile.rows && row.length > longest;
      if (is_long || index >= tile.rows) row.length = 0;
      Sum sum = SumRow(row, lane_in_row >> strip_bits, sets);
      sum.SumOverLanes(strip_bits, bits);
      unsigned waiting = __ballot_sync(kFullWarp, is_long && lane_in_row == 0);
      for (; waiting != 0; waiting &= waiting - 1) {
        const int owner = first + ((__ffs(waiting) - 1) >> bits);
        Sum whole = SumRow(RowAt(owner), lane >> strip_bits, kWarpSize >> strip_bits);
        whole.SumOverLanes(strip_bits, 5);
        if (index == owner) sum = whole;
      }
      if (lane_in_row >> strip_bits == 0 && index < tile.rows) Store(index, sum);
    }
  }

  const Tile& tile;
  const Products<T, 1>& products;
  unsigned width;
  int strip_bits;   // log2 of the lanes that share an entry.
  unsigned column;  // The first of the lane's strip.
  bool owns_strip;  // False past the last strip: the lane repeats that one, and stores nothing.
};

template <typename T, typename V, int kCount>
__global__ void __launch_bounds__(kMaxThreads, kBlocks)
    MultiplyTileByColumns(const Matrix<T, V> a, const __grid_constant__ Products<T, 1> products,
                          const unsigned width) {
  __shared__ Strip<T, kCount> by_warp[kMaxThreads / kWarpSize][kWarpSize];
  const Tile tile = a.TileAt(blockIdx.x);
  Staged<V>::Load(a, tile);
  LetNextKernelStart();
  const unsigned strips = width / kCount;
  const int strip_bits = min(5, 32 - __clz(strips - 1));
#pragma unroll 1
  for (unsigned first = blockIdx.y * kWarpSize; first < strips; first += gridDim.y * kWarpSize) {
    const unsigned strip = first + threadIdx.x % (1 << strip_bits);
    const auto multiply = [&]<Form kForm>(std::integral_constant<Form, kForm>) {
      const StripProduct<T, V, kCount, kForm> product{
          tile, products, width, strip_bits, min(strip, strips - 1) * kCount, strip < strips};
      tile.rows == 1 ? product.MultiplyOneRow(by_warp) : product.MultiplyRows();
    };
    if (tile.form == Form::kOffsets) {
      multiply(std::integral_constant<Form, Form::kOffsets>());
    } else {
      multiply(std::integral_constant<Form, Form::kCsr>());
    }
  }
}

template <typename T, typename V, int kCount>
absl::Status LaunchColumns(const Layout& layout, const SpmvOperands& operands, Stream& stream) {
  // A block takes 32 strips at a time. Several share a tile if it has many, or the card has room.
  constexpr int kMaxRounds = 8;
  const int64_t tiles = layout.tiling.count;
  const int64_t rounds = CeilDiv(operands.width, kCount * kWarpSize);
  const int64_t blocks_per_tile = std::min<int64_t>(
      {std::max(CeilDiv(rounds, kMaxRounds), kBlocks * layout.card.multiprocessors / tiles), rounds,
       UINT16_MAX});
  Products<T, 1> products{{Product<T>(operands)}, 1};
  return WithSplitRows(layout, operands.width, products, stream, [&] {
    return LaunchKernel(MultiplyTileByColumns<T, V, kCount>,
                        {dim3(tiles, blocks_per_tile), ColumnThreads(layout),
                         layout.stats.column_bytes[kPrecision<V>], layout.card.hopper},
                        stream, Matrix<T, V>(layout, operands.values), products,
                        static_cast<unsigned>(operands.width));
  });
}

}  // namespace

absl::Status MultiplyColumns(const Layout& layout, const SpmvOperands& product, Stream& stream) {
  return VisitPrecisions(product.result, product.values, [&]<typename T, typename V>(T, V) {
    constexpr int kWidest = kChunk / sizeof(T);
    return product.width % kWidest == 0 ? LaunchColumns<T, V, kWidest>(layout, product, stream)
                                        : LaunchColumns<T, V, 1>(layout, product, stream);
  });
}

}  // namespace sparsed::cuda::spmv
