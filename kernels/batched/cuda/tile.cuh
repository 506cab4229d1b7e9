// Moves tiles between global and shared memory in whole, coalesced chunks.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "kernels/batched/cuda/tile.h"
#include "kernels/runtime/cuda/launch.cuh"

namespace sparsed::cuda {

template <typename T>
struct alignas(kChunkBytes) Chunk {
  static constexpr int kValues = kChunkBytes / sizeof(T);
  T values[kValues];
};

// The block's dynamic shared memory, from a multiple of kChunkBytes on.
template <typename T>
__device__ T* SharedMemory(int byte_offset = 0) {
  extern __shared__ int4 dynamic_shared[];
  return reinterpret_cast<T*>(reinterpret_cast<char*>(dynamic_shared) + byte_offset);
}

// Hides how a byte offset came about. The compiler would otherwise work every address that builds
// on it out from the start, at several instructions each instead of one addition.
__device__ inline unsigned Settled(unsigned offset) {
  asm volatile("" : "+r"(offset));
  return offset;
}

// Where the tile at `byte_offset` holds the first value of a stretch of global memory that starts
// `first` values into an array. It is as far into a chunk in both places, so chunks copy whole.
template <typename T>
__device__ T* TileStart(int byte_offset, int64_t first) {
  return SharedMemory<T>(byte_offset) + (first & (Chunk<T>::kValues - 1));
}

// Shares `count` values at `global` out among the block, as move_chunk(place in the tile, place in
// global memory) and, for those before the first whole chunk and after the last, move_value(place).
// Only a tile without padding has any of the latter.
template <int kThreads, typename T, typename MoveChunk, typename MoveValue>
__device__ void ShareOut(const TileLayout& layout, const T* global, int count, MoveChunk move_chunk,
                         MoveValue move_value) {
  constexpr int kValues = Chunk<T>::kValues;
  const int head =
      min(count, static_cast<int>(-reinterpret_cast<uintptr_t>(global) % kChunkBytes / sizeof(T)));
  const int chunks = (count - head) / kValues;
#pragma unroll 2
  for (int chunk = threadIdx.x; chunk < chunks; chunk += kThreads) {
    const int at = head + chunk * kValues;
    move_chunk(at + layout.chunks_between_pads.Divide(chunk) * kValues, at);
  }
  const int loose = threadIdx.x + (threadIdx.x < head ? 0 : chunks * kValues);
  if (loose < count) move_value(loose);
}

// Starts to copy `count` values to a TileStart. The whole block calls it. The copy bypasses
// registers, so all of a tile is in flight at once.
template <int kThreads, typename T>
__device__ void StartLoadingTile(T* tile, const TileLayout& layout, const T* from, int count) {
  ShareOut<kThreads>(
      layout, from, count,
      [&](int place, int at) { __pipeline_memcpy_async(tile + place, from + at, kChunkBytes); },
      [&](int at) { __pipeline_memcpy_async(tile + at, from + at, sizeof(T)); });
}

// The whole block calls it, and then sees every tile that it started to load.
__device__ inline void AwaitTiles() {
  __pipeline_commit();
  __pipeline_wait_prior(0);
  __syncthreads();
}

// The reverse of StartLoadingTile. A barrier must come between it and the last write to the tile.
template <int kThreads, typename T>
__device__ void StoreTile(const T* tile, const TileLayout& layout, T* to, int count) {
  ShareOut<kThreads>(
      layout, to, count,
      [&](int place, int at) {
        *reinterpret_cast<int4*>(to + at) = *reinterpret_cast<const int4*>(tile + place);
      },
      [&](int at) { to[at] = tile[at]; });
}

// Queues a kernel that has no static shared memory and up to `max_shared_bytes` of the dynamic
// kind.
template <typename Arguments>
absl::Status LaunchWithTiles(void (*kernel)(Arguments), const Arguments& arguments, dim3 blocks,
                             int threads, int shared_bytes, Stream& stream,
                             int max_shared_bytes = kMaxSharedBytes) {
  constexpr int kGrantedUnasked = 48 << 10;
  cudaStream_t native = Native(stream);
  if (shared_bytes > kGrantedUnasked) {
    // The limit belongs to the kernel, not the launch, so every thread must ask for the same one.
    SPARSED_CUDA_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          max_shared_bytes));
  }
  kernel<<<blocks, threads, shared_bytes, native>>>(arguments);
  return Check(cudaGetLastError(), "LaunchWithTiles");
}

}  // namespace sparsed::cuda
