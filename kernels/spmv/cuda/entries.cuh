// Multiplies a tile that has a column for each entry. The threads stream the entries in order,
// whatever rows they are in, and leave the products with x in shared memory. Then they sum those by
// row. So rows of any lengths keep all the loads busy.
#pragma once

#include "kernels/runtime/cuda/async_copy.cuh"
#include "kernels/runtime/cuda/reduce.cuh"
#include "kernels/spmv/cuda/operands.cuh"

namespace sparsed::cuda::spmv {

// A tile's products in shared memory. The layout is: the Tile itself, which frees its registers;
// the row starts; the products.
template <typename T>
class Terms {
 public:
  static constexpr int kPerWarp = kWarpSize * kEntriesPerThread;
  static constexpr int kStartsAt = sizeof(Tile);

  __device__ static int Bytes(const Tile& tile) {
    const int count = CeilDiv(tile.skipped() + tile.entries, kPerWarp) * kPerWarp;
    return kStartsAt + tile.starts_bytes() + Slot(count) * sizeof(T);
  }

  __device__ explicit Terms(const Tile& tile)
      : slots_(SharedAt<T>(kStartsAt + tile.starts_bytes())) {}

  // `step` is a multiple of the warp size.
  __device__ T& At(unsigned place, unsigned step) const {
    return (slots_ + Slot(place))[Slot(step)];
  }

  // Sums the products at begin, begin + step... before `end`.
  __device__ T Sum(unsigned begin, unsigned end, unsigned step) const {
    T sum = 0;
#pragma unroll 4
    for (unsigned i = begin; i < end; i += step) sum += slots_[Slot(i)];
    return sum;
  }

 private:
  // A gap after every 128 bytes keeps threads that sum rows of 16 or 32 out of each other's banks.
  __device__ static constexpr unsigned Slot(unsigned i) { return i + i / (128 / sizeof(T)); }

  T* slots_;
};

// `columns` has each entry's index in `x`. Places count from the aligned entry at or before the
// tile's first.
template <typename T, typename V, typename Column>
__device__ void FormTerms(const Matrix<T, V>& a, const Tile& tile, const Column* columns,
                          const T* x) {
  const Terms<T> terms(tile);
  const unsigned end = tile.entries == 0 ? 0 : tile.skipped() + tile.entries;
  const V* values = Opaque(a.values + (tile.entry - tile.skipped()));
  columns = Opaque(columns);
  const unsigned lane = threadIdx.x % kWarpSize;
#pragma unroll 1
  for (unsigned at = (threadIdx.x - lane) * kEntriesPerThread + lane; at - lane < end;
       at += blockDim.x * kEntriesPerThread) {
    // Threads past the end repeat the last entry. With no branch between them, all of a thread's
    // loads are under way before the first is used. __ldcs keeps A from pushing x out of L2.
    const auto place = [&](int i) { return min(at + i * kWarpSize, end - 1); };
    unsigned column[kEntriesPerThread];
    V value[kEntriesPerThread];
    T element[kEntriesPerThread];
#pragma unroll
    for (int i = 0; i < kEntriesPerThread; ++i) column[i] = __ldcs(columns + place(i));
    WaitForEarlierKernels();
    if (a.brief) LetNextKernelStart();
    asm volatile("" : "+r"(at));  // The places are cheaper to work out again than to keep.
#pragma unroll
    for (int i = 0; i < kEntriesPerThread; ++i) value[i] = __ldcs(values + place(i));
#pragma unroll
    for (int i = 0; i < kEntriesPerThread; ++i) element[i] = LoadX(x + column[i]);
    __syncwarp();  // Keeps the compiler from waiting for one load before it starts the next.
#pragma unroll
    for (int i = 0; i < kEntriesPerThread; ++i) terms.At(at, i * kWarpSize) = value[i] * element[i];
  }
}

// Queues the copies that SumTerms needs beside the terms.
template <typename T, typename V>
__device__ void StageRows(const Matrix<T, V>& a, const Tile& tile) {
  if (threadIdx.x == 0) *SharedAt<Tile>() = tile;
  const uint4* starts = a.code + tile.code;
#pragma unroll 1
  for (int i = threadIdx.x; i * kChunk < tile.starts_bytes(); i += blockDim.x) {
    CopyUpToChunk(SharedAddress(SharedAt(Terms<T>::kStartsAt + i * kChunk)), starts + i, kChunk);
  }
  CommitCopies();
}

// Waits for the block's terms, and calls store(tile, row, sum) for each row.
template <typename T, typename V, typename Store>
__device__ void SumTerms(const Matrix<T, V>& a, Store store) {
  WaitForEarlierKernels();
  if (a.brief) LetNextKernelStart();
  WaitForCopies<0>();
  __syncthreads();
  LetNextKernelStart();
  const Tile tile = *SharedAt<Tile>();
  const uint16_t* starts = SharedAt<uint16_t>(Terms<T>::kStartsAt);
  const Terms<T> terms(tile);

  // Each row gets as many lanes as there are threads for.
  const int bits = min(5, max(0, ThreadBitsPerRow(tile.rows, blockDim.x)));
  const int lanes = 1 << bits;
  const int lane = threadIdx.x % kWarpSize;
  const int lane_in_row = lane & (lanes - 1);
#pragma unroll 1
  for (int at = threadIdx.x; (at - lane) >> bits < tile.rows; at += blockDim.x) {
    const int row = at >> bits;
    const int begin = row < tile.rows ? tile.skipped() + starts[row] : 0;
    const int end = row < tile.rows ? tile.skipped() + starts[row + 1] : 0;
    // A row much longer than its neighbours would keep them waiting: the whole warp sums it.
    const bool is_long = lanes < kWarpSize && end - begin > kWarpSize * lanes;
    T sum = SumOverLanes(terms.Sum(begin + lane_in_row, is_long ? 0 : end, lanes), lanes);
    unsigned waiting = __ballot_sync(kFullWarp, is_long && lane_in_row == 0);
    for (; waiting != 0; waiting &= waiting - 1) {
      const int owner = __ffs(waiting) - 1;
      const T whole = SumOverLanes(terms.Sum(__shfl_sync(kFullWarp, begin, owner) + lane,
                                             __shfl_sync(kFullWarp, end, owner), kWarpSize));
      if (lane == owner) sum = whole;
    }
    if (lane_in_row == 0 && row < tile.rows) store(tile, tile.row + row, sum);
  }
}

// The whole block calls it. Also waits for earlier kernels.
template <typename T, typename V, typename Store>
__device__ void MultiplyEntries(const Matrix<T, V>& a, const Tile& tile, const T* x, Store store) {
  StageRows(a, tile);
  if (tile.form == Form::kOffsets) {
    const auto* code = reinterpret_cast<const std::byte*>(a.code + tile.code);
    FormTerms(a, tile, reinterpret_cast<const uint16_t*>(code + tile.starts_bytes()),
              Opaque(x + tile.first_column));
  } else {
    FormTerms(a, tile, a.indices + (tile.entry - tile.skipped()), x);
  }
  SumTerms(a, store);
}

}  // namespace sparsed::cuda::spmv
