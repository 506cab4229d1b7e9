// Hopper's clusters and its tensor copies (TMA), behind names.
#pragma once

#include <cuda.h>

#include "kernels/runtime/cuda/barrier.cuh"

namespace sparsed::cuda::hopper {

// In a cluster of two thread blocks: which one this is.
__device__ inline int Rank() { return blockIdx.x % 2; }

// Waits for all threads of the cluster.
__device__ inline void SyncCluster() {
  asm volatile("barrier.cluster.arrive; barrier.cluster.wait;" ::: "memory");
}

// By cp.async: copies the chunk at base + block * kStride + kFrom, or writes zeros if `block` is
// negative, or does nothing if it has every bit of `skip`. Spelt out, since the compiler takes
// twice the instructions.
template <int kStride, int kFrom>
__device__ void CopyChunkOfBlock(uint32_t to, const std::byte* base, int block, int skip) {
  asm volatile(
      "{\n"
      ".reg .pred wanted, absent;\n"
      ".reg .b32 missing;\n"
      ".reg .b64 from;\n"
      "mad.wide.s32 from, %2, %3, %1;\n"
      "setp.lt.s32 absent, %2, 0;\n"
      "lop3.b32 missing, %2, %5, 0, 0x0c;\n"
      "setp.ne.s32 wanted, missing, 0;\n"
      "@wanted cp.async.cg.shared.global [%0], [from + %4], 16, absent;\n"
      "}" ::"r"(to),
      "l"(base), "r"(block), "n"(kStride), "n"(kFrom), "r"(skip)
      : "memory");
}

// Each of these is a hint, and may come before WaitForEarlierKernels.
__device__ inline void PrefetchToL2(const void* from, int bytes) {
  asm volatile("cp.async.bulk.prefetch.L2.global [%0], %1;" ::"l"(from), "r"(bytes));
}
__device__ inline void PrefetchMap(const CUtensorMap& map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}

// Starts to copy the box at (x, y, z). Its bytes count towards the barrier's phase.
__device__ inline void LoadBox(uint32_t to, const CUtensorMap& map, int x, int y, int z,
                               Barrier& landed) {
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      " [%0], [%1, {%2, %3, %4}], [%5];" ::"r"(to),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(landed.address())
      : "memory");
}

// The same into both blocks of the cluster, with one read of L2.
__device__ inline void LoadBoxForPair(uint32_t to, const CUtensorMap& map, int x, int y, int z,
                                      Barrier& landed) {
  constexpr uint16_t kBothRanks = 3;
  asm volatile(
      "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
      ".multicast::cluster [%0], [%1, {%2, %3, %4}], [%5], %6;" ::"r"(to),
      "l"(&map), "r"(x), "r"(y), "r"(z), "r"(landed.address()), "h"(kBothRanks)
      : "memory");
}

// What it writes is the first to leave L2, which keeps the factors there.
__device__ inline void StoreBox(const CUtensorMap& map, int x, int y, uint32_t from) {
  asm volatile(
      "{\n"
      ".reg .b64 policy;\n"
      "createpolicy.fractional.L2::evict_first.b64 policy;\n"
      "cp.async.bulk.tensor.3d.global.shared::cta.bulk_group.L2::cache_hint"
      " [%0, {%1, %2, %3}], [%4], policy;\n"
      "cp.async.bulk.commit_group;\n"
      "}" ::"l"(&map),
      "r"(x), "r"(y), "r"(0), "r"(from)
      : "memory");
}

// Waits until all but this thread's last kPending stores have left shared memory.
template <int kPending>
__device__ void WaitForStores() {
  asm volatile("cp.async.bulk.wait_group.read %0;" ::"n"(kPending) : "memory");
}

// Stores four 8x8 matrices of a warp's pairs. Lane i names row i % 8 of matrix i / 8.
template <bool kTranspose>
__device__ void StoreMatrices(uint32_t row, const uint32_t (&pairs)[4]) {
  if constexpr (kTranspose) {
    asm volatile(
        "stmatrix.sync.aligned.m8n8.x4.trans.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
        "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
        : "memory");
  } else {
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%0], {%1, %2, %3, %4};" ::"r"(row),
                 "r"(pairs[0]), "r"(pairs[1]), "r"(pairs[2]), "r"(pairs[3])
                 : "memory");
  }
}

}  // namespace sparsed::cuda::hopper
