// Hopper's barriers in shared memory (mbarrier), behind names.
#pragma once

#include "kernels/runtime/cuda/async_copy.cuh"

namespace sparsed::cuda {

// The same place in the shared memory of the block with this rank in the cluster.
__device__ inline uint32_t InBlock(int rank, uint32_t address) {
  asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
  return address;
}

// A phase ends when all have arrived and all expected bytes have landed. Then the next begins.
class Barrier {
 public:
  __device__ void Init(int arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(address()), "r"(arrivals));
  }

  __device__ void Arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(address()) : "memory");
  }

  // At this barrier's counterpart in a block of the cluster.
  __device__ void ArriveIn(int rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(InBlock(rank, address()))
                 : "memory");
  }

  // Stores `number` at `to` in that block, and counts its bytes towards the counterpart's phase.
  __device__ void SendTo(int rank, uint32_t* to, uint32_t number) {
    asm volatile("st.async.shared::cluster.mbarrier::complete_tx::bytes.u32 [%0], %1, [%2];" ::"r"(
                     InBlock(rank, SharedAddress(to))),
                 "r"(number), "r"(InBlock(rank, address()))
                 : "memory");
  }

  __device__ void ArriveExpecting(int bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(address()),
                 "r"(bytes)
                 : "memory");
  }

  // Copies whole chunks by TMA, and counts their bytes towards the phase. They are the first that
  // L2 evicts.
  __device__ void CopyOnce(void* to, const void* from, int bytes) {
    asm volatile(
        "{\n"
        ".reg .b64 policy;\n"
        "createpolicy.fractional.L2::evict_first.b64 policy;\n"
        "cp.async.bulk.shared::cluster.global.mbarrier::complete_tx::bytes.L2::cache_hint"
        " [%0], [%1], %2, [%3], policy;\n"
        "}" ::"r"(SharedAddress(to)),
        "l"(from), "r"(bytes), "r"(address())
        : "memory");
  }

  // Keeps the phase open until this thread's cp.async copies so far have landed.
  __device__ void ExpectCopies() {
    asm volatile("cp.async.mbarrier.arrive.shared::cta.b64 [%0];" ::"r"(address()) : "memory");
  }

  // Phases count from 0, and phase -1 has always ended. The barrier is at most one phase further.
  __device__ void WaitFor(uint32_t phase) {
    asm volatile(
        "{\n"
        ".reg .pred ended;\n"
        "again: mbarrier.try_wait.parity.shared::cta.b64 ended, [%0], %1;\n"
        "@!ended bra again;\n"
        "}" ::"r"(address()),
        "r"(phase & 1)
        : "memory");
  }

  __device__ bool HasEnded(uint32_t phase) {
    uint32_t ended;
    asm volatile(
        "{\n"
        ".reg .pred ended;\n"
        "mbarrier.test_wait.parity.shared::cta.b64 ended, [%1], %2;\n"
        "selp.u32 %0, 1, 0, ended;\n"
        "}"
        : "=r"(ended)
        : "r"(address()), "r"(phase & 1)
        : "memory");
    return ended != 0;
  }

  __device__ uint32_t address() const { return SharedAddress(&state_); }

 private:
  uint64_t state_;
};

// Lets the copy engine and the cluster see the barriers that this thread has initialised.
__device__ inline void FenceBarrierInit() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// Orders ordinary accesses to shared memory before those of wgmma and the copy engine.
__device__ inline void FenceForAsyncUnits() {
  asm volatile("fence.proxy.async.shared::cta;" ::: "memory");
}

}  // namespace sparsed::cuda
