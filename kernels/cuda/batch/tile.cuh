// Moves tiles between global and shared memory in whole, coalesced chunks.
#pragma once

#include <cuda_pipeline_primitives.h>

#include "kernels/cuda/batch/tile.h"
#include "kernels/cuda/runtime/launch.cuh"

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

// Starts to copy `count` values into a tile. The whole block calls it, with pointers aligned to a
// chunk. The copy bypasses registers, so all of a tile is in flight at once.
template <int kThreads, typename T>
__device__ void StartLoadingTile(T* tile, const TileLayout& layout, const T* from, int count) {
  constexpr int kValues = Chunk<T>::kValues;
  const int chunks = count / kValues;
#pragma unroll 1
  for (int chunk = threadIdx.x; chunk < chunks; chunk += kThreads) {
    const int place = chunk + layout.chunks_between_pads.Divide(chunk);
    __pipeline_memcpy_async(tile + place * kValues, from + chunk * kValues, kChunkBytes);
  }
  // Only a tile without padding can end in part of a chunk.
  const int rest = chunks * kValues + threadIdx.x;
  if (rest < count) __pipeline_memcpy_async(tile + rest, from + rest, sizeof(T));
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
  constexpr int kValues = Chunk<T>::kValues;
  const int chunks = count / kValues;
#pragma unroll 2
  for (int chunk = threadIdx.x; chunk < chunks; chunk += kThreads) {
    const int place = chunk + layout.chunks_between_pads.Divide(chunk);
    reinterpret_cast<int4*>(to)[chunk] = reinterpret_cast<const int4*>(tile)[place];
  }
  const int rest = chunks * kValues + threadIdx.x;
  if (rest < count) to[rest] = tile[rest];
}

// Queues a kernel that has no static shared memory and up to kMostSharedBytes of the dynamic kind.
template <typename Arguments>
absl::Status LaunchWithTiles(void (*kernel)(Arguments), const Arguments& arguments, int64_t blocks,
                             int threads, int shared_bytes, Stream& stream) {
  constexpr int kGrantedUnasked = 48 << 10;
  cudaStream_t native = Native(stream);
  if (shared_bytes > kGrantedUnasked) {
    // The limit belongs to the kernel, not the launch, so every thread must ask for the same one.
    SPARSED_CUDA_TRY(cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize,
                                          kMostSharedBytes));
  }
  kernel<<<static_cast<unsigned>(blocks), threads, shared_bytes, native>>>(arguments);
  return Check(cudaGetLastError(), "LaunchWithTiles");
}

}  // namespace sparsed::cuda
