// The CSR kernel. A block streams its tile's entries from memory in order, whatever rows they are
// in, and leaves the products with x in shared memory. Then it sums them by row. Each entry is read
// once, with two bytes a row in place of the offsets.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "kernels/cuda/spmv/join_rows.cuh"

namespace sparsed::cuda {

// A tile's products in shared memory. A gap after every 128 bytes keeps threads that sum rows of 16
// or 32 entries out of each other's banks.
template <typename T>
class SharedProducts {
 public:
  __device__ T& operator[](unsigned i) { return slots_[i + i / kLine]; }

  // The product at first + threadIdx.x, where `first` is a multiple of the warp size.
  __device__ T& Stripe(unsigned first) { return (&(*this)[threadIdx.x])[first + first / kLine]; }

  // Sums the products begin + lane, begin + lane + lanes... before `end`.
  __device__ T Sum(unsigned begin, unsigned end, unsigned lane, unsigned lanes) {
    T sum = 0;
#pragma unroll 4
    for (unsigned i = begin + lane; i < end; i += lanes) sum += (*this)[i];
    return sum;
  }

 private:
  static constexpr int kLine = 128 / sizeof(T);
  T slots_[Tile::kCapacity + Tile::kCapacity / kLine];
};

// Measured on an H100. Both shapes fit in 32 registers a thread, which keeps a multiprocessor full;
// f64 with more blocks would take the shared memory that L1 needs for gathering x.
template <typename T>
inline constexpr int kTileThreads = sizeof(T) == 8 ? 512 : 256;

template <typename T>
__global__ void __launch_bounds__(kTileThreads<T>, kThreadsPerMultiprocessor / kTileThreads<T>)
    MultiplyTile(const Product<T> product) {
  constexpr int kThreads = kTileThreads<T>;
  constexpr int kEntriesPerThread = Tile::kCapacity / kThreads;
  __shared__ SharedProducts<T> products;
  __shared__ alignas(16) uint16_t staged_ends[Tile::kCapacity];

  const unsigned tile_index = product.columns == 1 ? blockIdx.x : blockIdx.x / product.columns;
  const unsigned column = blockIdx.x - tile_index * product.columns;
  const Tile tile = product.tiles[tile_index];
  const Tile next = product.tiles[tile_index + 1];
  const int rows = next.row - tile.row;

  const int skipped_rows = static_cast<unsigned>(tile.row) % Tile::kRowAlignment;
// One turn is enough, but without the loop nvcc spills a register and delays loads in f32.
#pragma unroll 1
  for (int i = threadIdx.x * Tile::kRowAlignment; i < skipped_rows + rows;
       i += kThreads * Tile::kRowAlignment) {
    __pipeline_memcpy_async(&staged_ends[i], &product.row_ends[tile.row - skipped_rows] + i, 16);
  }
  __pipeline_commit();

  // Positions in `products` count from an aligned entry, at or a little before the tile's first.
  const int first = static_cast<unsigned>(tile.entry) % Tile::kEntryAlignment;
  const int last = first + static_cast<int>(next.entry - tile.entry);
  if (last > first) {
    const int32_t* indices = product.indices + (tile.entry - first);
    const T* values = product.values + (tile.entry - first);
    const T* x = product.x + column;
    // Threads past the end repeat the last entry. With no branch between them, all of a thread's
    // loads are under way before the first is used. __ldcs keeps A from pushing x out of L2.
    const auto position = [&](int i) { return min(i * kThreads + threadIdx.x, last - 1u); };
    unsigned index[kEntriesPerThread];
    T value[kEntriesPerThread];
#pragma unroll
    for (int i = 0; i < kEntriesPerThread; ++i) index[i] = __ldcs(indices + position(i));
#pragma unroll
    for (int i = 0; i < kEntriesPerThread; ++i) value[i] = __ldcs(values + position(i));
#pragma unroll
    for (int i = 0; i < kEntriesPerThread; ++i) {
      value[i] *= __ldg(x + uint64_t{product.stride} * index[i]);
    }
#pragma unroll
    for (int i = 0; i < kEntriesPerThread; ++i) products.Stripe(i * kThreads) = value[i];
  }
  __pipeline_wait_prior(0);
  __syncthreads();

  // The segments are the rows that end here and then, perhaps, one that goes on in the next tile.
  // Each gets as many lanes as there are threads for.
  const uint16_t* ends = staged_ends + skipped_rows;
  const int segments = rows + (next.earlier_tiles > 0);
  const int lane_bits = min(5, max(0, __clz(segments - 1) - __clz(kThreads - 1)));
  const int lanes = 1 << lane_bits;
  const int lane = threadIdx.x % kWarpSize;
  const int lane_in_segment = lane & (lanes - 1);
  for (int base = (threadIdx.x - lane) >> lane_bits; base < segments;
       base += kThreads >> lane_bits) {
    const int segment = base + (lane >> lane_bits);
    int begin = last;
    int end = last;
    if (segment < segments) begin = segment == 0 ? first : first + ends[segment - 1];
    if (segment < rows) end = first + ends[segment];

    // A segment much longer than its neighbours would keep them waiting: the whole warp sums it.
    const bool is_long = lanes < kWarpSize && end - begin > kWarpSize * lanes;
    T sum = SumOverLanes(products.Sum(begin, is_long ? begin : end, lane_in_segment, lanes), lanes);
    unsigned waiting = __ballot_sync(kFullWarp, is_long && lane_in_segment == 0);
    for (; waiting != 0; waiting &= waiting - 1) {
      const int owner = __ffs(waiting) - 1;
      const T whole =
          SumOverLanes(products.Sum(__shfl_sync(kFullWarp, begin, owner),
                                    __shfl_sync(kFullWarp, end, owner), lane, kWarpSize));
      if (lane == owner) sum = whole;
    }

    if (lane_in_segment != 0 || segment >= segments) continue;
    if (segment == rows) {
      product.tails[blockIdx.x] = sum;
    } else if (segment == 0 && tile.earlier_tiles > 0) {
      product.heads[blockIdx.x] = sum;
    } else {
      product.Store(tile.row + segment, column, sum);
    }
  }

  if (product.ticket != nullptr && IsLastBlock(product.ticket)) {
    for (unsigned block = 0; block < product.blocks; block += kThreads) {
      JoinRows<kThreads>(product, block);
    }
  }
}

}  // namespace sparsed::cuda
