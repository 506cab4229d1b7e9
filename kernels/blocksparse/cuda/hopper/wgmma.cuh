// The tensor cores' warpgroup instruction (wgmma), behind names.
#pragma once

#include <cstdint>

#include "kernels/blocksparse/cuda/hopper/tuning.h"
#include "kernels/core/dtype.h"

namespace sparsed::cuda::hopper {

inline constexpr int kWarpgroupThreads = 128;

// A matrix descriptor has room for addresses below this.
inline constexpr uint32_t kDescriptorRange = 1 << 18;

// A matrix descriptor from its halves. Only the low one has the address.
__device__ inline uint64_t DescriptorOf(uint32_t low, uint32_t high) {
  uint64_t descriptor;
  asm("mov.b64 %0, {%1, %2};" : "=l"(descriptor) : "r"(low), "r"(high));
  return descriptor;
}

// A thread's share of kHalfRows x kWidth sums. Warp w of the warpgroup has rows 16 w to
// 16 w + 15. Of those, lane l has in sums[4 j + 2 i + k] row 8 i + l / 4 and column
// 8 j + 2 (l % 4) + k.
template <int kWidth>
using Sums = float[kHalfRows * kWidth / kWarpgroupThreads];

// Comes before the first MultiplyAdd that follows other use of the sums.
__device__ inline void BeginMultiplies() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }

// Closes a group of them.
__device__ inline void CommitMultiplies() {
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
}

// Waits for all but the last kPending groups.
template <int kPending>
__device__ void WaitForMultiplies() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(kPending) : "memory");
}

// Keeps the compiler from moving a use of the sums across this point, as it could across a wait.
template <int kCount>
__device__ __forceinline__ void Pin(float (&sums)[kCount]) {
#pragma unroll
  for (float& sum : sums) asm volatile("" : "+f"(sum)::"memory");
}

// Waits for the threads of summing warpgroup `half`. Barrier 0 is that of __syncthreads.
__device__ inline void SyncWarpgroup(int half) {
  asm volatile("bar.sync %0, %1;" ::"r"(half + 1), "n"(kWarpgroupThreads) : "memory");
}

// Each sets the registers of a warpgroup's threads. Taking waits until others have given some up.
template <int kCount>
__device__ void TakeRegisters() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(kCount));
}
template <int kCount>
__device__ void GiveUpRegisters() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(kCount));
}

// A wgmma's operands are its two descriptors, whether each is transposed, and from 32 to 128 sums.
#define SPARSED_4_SUMS(i) "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3])
#define SPARSED_16_SUMS(i) \
  SPARSED_4_SUMS(i), SPARSED_4_SUMS(i + 4), SPARSED_4_SUMS(i + 8), SPARSED_4_SUMS(i + 12)
#define SPARSED_32_SUMS(i) SPARSED_16_SUMS(i), SPARSED_16_SUMS(i + 16)
#define SPARSED_64_SUMS(i) SPARSED_32_SUMS(i), SPARSED_32_SUMS(i + 32)
#define SPARSED_32_PLACES                                                  \
  "%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, " \
  "%16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31"
#define SPARSED_64_PLACES                                                              \
  SPARSED_32_PLACES                                                                    \
  ", %32, %33, %34, %35, %36, %37, %38, %39, %40, %41, %42, %43, %44, %45, %46, %47, " \
  "%48, %49, %50, %51, %52, %53, %54, %55, %56, %57, %58, %59, %60, %61, %62, %63"
#define SPARSED_128_PLACES                                                                       \
  SPARSED_64_PLACES                                                                              \
  ", %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, %74, %75, %76, %77, %78, %79, "           \
  "%80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, %92, %93, %94, %95, "             \
  "%96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, %108, %109, %110, %111, " \
  "%112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, %123, %124, %125, %126, %127"
#define SPARSED_WGMMA(form, operands, ...)                   \
  asm volatile("wgmma.mma_async.sync.aligned." form operands \
               : __VA_ARGS__                                 \
               : "l"(left), "l"(right), "n"(int{kLeftTransposed}), "n"(int{kRightTransposed}))
#define SPARSED_WGMMA_OF(types)                                                                  \
  if constexpr (kCount == 32) {                                                                  \
    SPARSED_WGMMA("m64n64k16.f32." types,                                                        \
                  " {" SPARSED_32_PLACES "}, %32, %33, 1, 1, 1, %34, %35;", SPARSED_32_SUMS(0)); \
  } else if constexpr (kCount == 64) {                                                           \
    SPARSED_WGMMA("m64n128k16.f32." types,                                                       \
                  " {" SPARSED_64_PLACES "}, %64, %65, 1, 1, 1, %66, %67;", SPARSED_64_SUMS(0)); \
  } else {                                                                                       \
    SPARSED_WGMMA("m64n256k16.f32." types,                                                       \
                  " {" SPARSED_128_PLACES "}, %128, %129, 1, 1, 1, %130, %131;",                 \
                  SPARSED_64_SUMS(0), SPARSED_64_SUMS(64));                                      \
  }

// Starts sums += left * right over kWgmmaDepth, for two matrix descriptors.
template <DType kType, bool kLeftTransposed, bool kRightTransposed, int kCount>
__device__ __forceinline__ void MultiplyAdd(uint64_t left, uint64_t right, float (&sums)[kCount]) {
  static_assert(kHalfRows == 64 && kWgmmaDepth == 16);
  static_assert(kCount == 32 || kCount == 64 || kCount == 128);
  if constexpr (kType == DType::kF16) {
    SPARSED_WGMMA_OF("f16.f16")
  } else {
    SPARSED_WGMMA_OF("bf16.bf16")
  }
}

#undef SPARSED_WGMMA_OF
#undef SPARSED_WGMMA
#undef SPARSED_128_PLACES
#undef SPARSED_64_PLACES
#undef SPARSED_32_PLACES
#undef SPARSED_64_SUMS
#undef SPARSED_32_SUMS
#undef SPARSED_16_SUMS
#undef SPARSED_4_SUMS

}  // namespace sparsed::cuda::hopper
