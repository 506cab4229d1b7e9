// Multiplies a tile that has a column for each entry. The threads stream the entries in order,
// whatever rows they are in, and leave the products with x in shared memory. Then they sum those by
// row. So rows of any lengths keep all the loads busy.
#pragma once

#include "kernels/runtime/cuda/async_copy.cuh"
#include "kernels/runtime/cuda/reduce.cuh"
#include "kernels/spmv/cuda/operands.cuh"

namespace sparsed::cuda::spmv {

// The threads that work on a tile, and their shared memory.
struct WholeBlock {
  __device__ unsigned thread() const { return threadIdx.x; }
  __device__ unsigned size() const { return blockDim.x; }
  __device__ std::byte* shared() const { return SharedAt(); }
  __device__ void Sync() const { __syncthreads(); }
};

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

  __device__ Terms(const Tile& tile, std::byte* shared)
      : slots_(reinterpret_cast<T*>(shared + kStartsAt + tile.starts_bytes())) {}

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

// `columns` has a code for each entry, and x_at(code) its element of x. Places count from the
// aligned entry at or before the tile's first.
template <typename T, typename V, typename Team, typename Code, typename XAt>
__device__ void FormTerms(const Matrix<T, V>& a, const Tile& tile, const Team& team,
                          const Code* columns, XAt x_at) {
  const Terms<T> terms(tile, team.shared());
  const unsigned end = tile.entries == 0 ? 0 : tile.skipped() + tile.entries;
  const V* values = Opaque(a.values + (tile.entry - tile.skipped()));
  columns = Opaque(columns);
  const unsigned lane = team.thread() % kWarpSize;
#pragma unroll 1
  for (unsigned at = (team.thread() - lane) * kEntriesPerThread + lane; at - lane < end;
       at += team.size() * kEntriesPerThread) {
    // Threads past the end repeat the last entry. With no branch between them, all of a thread's
    // loads are under way before the first is used. __ldcs keeps A from pushing x out of L2.
    const auto place = [&](int i) { return min(at + i * kWarpSize, end - 1); };
    unsigned codes[kEntriesPerThread];
    V value[kEntriesPerThread];
    T x[kEntriesPerThread];
#pragma unroll
    for (int i = 0; i < kEntriesPerThread; ++i) codes[i] = __ldcs(columns + place(i));
    WaitForEarlierKernels();
    if (a.brief) LetNextKernelStart();
    asm volatile("" : "+r"(at));  // The places are cheaper to work out again than to keep.
#pragma unroll
    for (int i = 0; i < kEntriesPerThread; ++i) value[i] = __ldcs(values + place(i));
#pragma unroll
    for (int i = 0; i < kEntriesPerThread; ++i) x[i] = x_at(codes[i]);
    __syncwarp();  // Keeps the compiler from waiting for one load before it starts the next.
#pragma unroll
    for (int i = 0; i < kEntriesPerThread; ++i) terms.At(at, i * kWarpSize) = value[i] * x[i];
  }
}

// Queues the copies that SumTerms needs beside the terms.
template <typename T, typename V, typename Team>
__device__ void StageRows(const Matrix<T, V>& a, const Tile& tile, const Team& team) {
  if (team.thread() == 0) *reinterpret_cast<Tile*>(team.shared()) = tile;
  const uint4* starts = a.code + tile.code + Tile::StartsAt(tile.form) / kChunk;
#pragma unroll 1
  for (int i = team.thread(); i * kChunk < tile.starts_bytes(); i += team.size()) {
    CopyUpToChunk(SharedAddress(team.shared() + Terms<T>::kStartsAt + i * kChunk), starts + i,
                  kChunk);
  }
  CommitCopies();
}

// Waits for the team's terms, and calls store(tile, row, sum) for each row.
template <typename T, typename V, typename Team, typename Store>
__device__ void SumTerms(const Matrix<T, V>& a, const Team& team, Store store) {
  WaitForEarlierKernels();
  if (a.brief) LetNextKernelStart();
  WaitForCopies<0>();
  team.Sync();
  LetNextKernelStart();
  const Tile tile = *reinterpret_cast<const Tile*>(team.shared());
  const auto* starts = reinterpret_cast<const uint16_t*>(team.shared() + Terms<T>::kStartsAt);
  const Terms<T> terms(tile, team.shared());

  // Each row gets as many lanes as there are threads for.
  const int bits = min(5, max(0, ThreadBitsPerRow(tile.rows, team.size())));
  const int lanes = 1 << bits;
  const int lane = team.thread() % kWarpSize;
  const int lane_in_row = lane & (lanes - 1);
#pragma unroll 1
  for (int at = team.thread(); (at - lane) >> bits < tile.rows; at += team.size()) {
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
  const WholeBlock block;
  StageRows(a, tile, block);
  const auto* code = reinterpret_cast<const std::byte*>(a.code + tile.code);
  const auto narrow = [&](Form form) {
    return reinterpret_cast<const uint16_t*>(code + Tile::StartsAt(form) + tile.starts_bytes());
  };
  if (tile.form == Form::kOffsets) {
    const T* from = Opaque(x + tile.first_column);
    FormTerms(a, tile, block, narrow(Form::kOffsets), [=](unsigned i) { return LoadX(from + i); });
  } else if (tile.form == Form::kPages) {
    const unsigned page = __ldg(reinterpret_cast<const int32_t*>(code) + threadIdx.x % kPages);
    FormTerms(a, tile, block, narrow(Form::kPages), [=](unsigned i) {
      return LoadX(x + (__shfl_sync(kFullWarp, page, i >> kPageBits) + i % (1 << kPageBits)));
    });
  } else {
    FormTerms(a, tile, block, a.indices + (tile.entry - tile.skipped()),
              [=](unsigned i) { return LoadX(x + i); });
  }
  SumTerms(a, block, store);
}

}  // namespace sparsed::cuda::spmv
