// How the threads of a team hand each other the pivot and its column.
#pragma once

#include "kernels/batched/cuda/cholesky/launch.h"
#include "kernels/batched/cuda/tile.cuh"

namespace sparsed::cuda {

// Stores to shared memory under a predicate. Given an `if`, the compiler branches around a run of
// these and copies registers to widen them, which doubles the instructions of a step.
__device__ inline void StoreSharedIf(bool condition, float* to, float value) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.shared.f32 [%1], %2; }"
               :
               : "r"(int{condition}), "r"(static_cast<unsigned>(__cvta_generic_to_shared(to))),
                 "f"(value)
               : "memory");
}
__device__ inline void StoreSharedIf(bool condition, double* to, double value) {
  asm volatile("{ .reg .pred p; setp.ne.b32 p, %0, 0; @p st.shared.f64 [%1], %2; }"
               :
               : "r"(int{condition}), "r"(static_cast<unsigned>(__cvta_generic_to_shared(to))),
                 "d"(value)
               : "memory");
}

// A team's part of the shared memory that ExchangeBytes counts. The kSpan values that one seat
// needs of a column come in whole chunks, and the chunks of all the block's seats lie side by
// side, free of bank conflicts. Steps alternate between two copies, so one barrier a step is
// enough: no thread gets two steps ahead of another.
template <typename T, int kSide, int kSpan, int kTeams>
class Exchange {
 public:
  __device__ explicit Exchange(int team)
      : columns_(SharedMemory<Chunk<T>>() + team * kSide),
        pivots_(SharedMemory<T>(2 * kCopyChunks * kChunkBytes) + team * (kSide * kSpan + 1)) {}

  // Entry block * kSide + seat of the column of step `k`.
  __device__ void PublishIf(bool condition, int k, int block, int seat, T value) {
    StoreSharedIf(condition, &ChunkOf(k, block, seat).values[block % kValues], value);
  }
  __device__ void PublishPivotIf(bool condition, int k, T value) {
    StoreSharedIf(condition, &pivots_[k], value);
  }

  // The entries that belong to `seat`, in the blocks from `first` on.
  __device__ void Fetch(int k, int first, int seat, T (&values)[kSpan]) {
    Chunk<T> chunk;
#pragma unroll
    for (int block = 0; block < kSpan; ++block) {
      if (block < first) continue;
      if (block == first || block % kValues == 0) chunk = ChunkOf(k, block, seat);
      values[block] = chunk.values[block % kValues];
    }
  }

  // Pivots stay until the sweep is over.
  __device__ T Pivot(int k) const { return pivots_[k]; }

  __device__ static void Synchronize() {
    kSide* kSide <= kWarpSize ? __syncwarp() : __syncthreads();
  }

 private:
  static constexpr int kValues = Chunk<T>::kValues;
  static constexpr int kSeats = kTeams * kSide;
  static constexpr int kCopyChunks = CeilDiv(kSpan, kValues) * kSeats;

  __device__ Chunk<T>& ChunkOf(int k, int block, int seat) {
    return columns_[(k & 1) * kCopyChunks + block / kValues * kSeats + seat];
  }

  Chunk<T>* columns_;
  T* pivots_;
};

// A team of one keeps it all in registers.
template <typename T, int kSpan, int kTeams>
class Exchange<T, 1, kSpan, kTeams> {
 public:
  __device__ explicit Exchange(int) {}

  __device__ void PublishIf(bool, int, int block, int, T value) { column_[block] = value; }
  __device__ void PublishPivotIf(bool, int k, T value) { pivots_[k] = value; }
  __device__ void Fetch(int, int, int, T (&values)[kSpan]) {
#pragma unroll
    for (int block = 0; block < kSpan; ++block) values[block] = column_[block];
  }
  __device__ T Pivot(int k) const { return pivots_[k]; }
  __device__ static void Synchronize() {}

 private:
  T column_[kSpan];
  T pivots_[kSpan];
};

}  // namespace sparsed::cuda
