// Copies from global to shared memory that pass through no register (cp.async).
#pragma once

#include <cstdint>

namespace sparsed::cuda {

inline constexpr int kChunkBytes = 16;

__device__ inline uint32_t SharedAddress(const void* pointer) {
  return static_cast<uint32_t>(__cvta_generic_to_shared(pointer));
}

// Copies up to a chunk, and fills it up with zeros.
__device__ inline void CopyUpToChunk(uint32_t to, const void* from, int bytes) {
  asm volatile("cp.async.cg.shared.global [%0], [%1], 16, %2;" ::"r"(to), "l"(from), "r"(bytes)
               : "memory");
}

// Copies one chunk, or writes zeros without reading `from` if it is not `present`.
__device__ inline void CopyChunkOrZeros(uint32_t to, const void* from, bool present) {
  CopyUpToChunk(to, from, present ? kChunkBytes : 0);
}

// Closes a group of this thread's copies.
__device__ inline void CommitCopies() { asm volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for all but this thread's last kPending groups.
template <int kPending>
__device__ void WaitForCopies() {
  asm volatile("cp.async.wait_group %0;" ::"n"(kPending) : "memory");
}

}  // namespace sparsed::cuda
