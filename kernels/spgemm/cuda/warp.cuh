// Kernels in which each warp works alone, and what its lanes do together.
#pragma once

#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/sparse/pattern_view.h"
#include "kernels/spgemm/cuda/tuning.h"

namespace sparsed::cuda::spgemm {

inline constexpr int kThreads = kWarpsPerBlock * kWarpSize;
inline constexpr int kLargeBlockThreads = kWarpsPerLargeBlock * kWarpSize;

struct Warps {
  int64_t count;
  int per_block = kWarpsPerBlock;
  int shared_bytes_each = 0;  // Beyond what the kernel declares.
};

template <typename... Parameters, typename... Arguments>
absl::Status Launch(void (*kernel)(Parameters...), Warps warps, Stream& stream,
                    Arguments... arguments) {
  if (warps.count == 0) return absl::OkStatus();
  const auto blocks = static_cast<unsigned>(CeilDiv(warps.count, warps.per_block));
  kernel<<<blocks, warps.per_block * kWarpSize, warps.per_block * warps.shared_bytes_each,
           Native(stream)>>>(arguments...);
  return Check(cudaGetLastError(), "a kernel of spgemm");
}

__device__ inline int Lane() { return threadIdx.x % kWarpSize; }
__device__ inline unsigned LanesBelow() { return (1u << Lane()) - 1; }

// All lanes call these three together. The shuffle shows the compiler that they agree, which lets
// it use uniform registers.
__device__ inline int WarpInBlock() { return __shfl_sync(kFullWarp, threadIdx.x / kWarpSize, 0); }
__device__ inline int64_t WarpInGrid() {
  return int64_t{blockIdx.x} * (blockDim.x / kWarpSize) + WarpInBlock();
}

// This warp's own shared memory, in a block of kWarpsPerBlock.
template <typename Memory>
__device__ Memory& WarpMemory() {
  __shared__ Memory memory[kWarpsPerBlock];
  return memory[WarpInBlock()];
}

// Starts to fetch the line that holds `address`.
__device__ inline void Prefetch(const void* address) {
  asm volatile("prefetch.global.L1 [%0];" ::"l"(address));
}

template <typename T>
__device__ T FromLane(T value, int lane) {
  return __shfl_sync(kFullWarp, value, lane);
}

// The sum over this lane and those below it.
template <typename T>
__device__ T SumThroughLane(T value) {
#pragma unroll
  for (int distance = 1; distance < kWarpSize; distance *= 2) {
    const T below = __shfl_up_sync(kFullWarp, value, distance);
    if (Lane() >= distance) value += below;
  }
  return value;
}

// Each lane's value is in [0, 2^52).
__device__ inline int64_t SumOverLanes(int64_t value) {
  const int64_t high = __reduce_add_sync(kFullWarp, static_cast<unsigned>(value >> 26));
  return (high << 26) + __reduce_add_sync(kFullWarp, static_cast<unsigned>(value) % (1 << 26));
}

__device__ inline int64_t FetchAdd(int64_t* total, int64_t amount) {
  return atomicAdd(reinterpret_cast<unsigned long long*>(total), amount);
}

struct Addend {
  int64_t* total;
  int64_t amount;
};

// Adds every thread's amounts, with one atomic operation for each total: those on one address take
// turns. All threads of a block of kWarpsPerLargeBlock call it, once.
template <int kCount>
__device__ void AddOverBlock(const Addend (&addends)[kCount]) {
  __shared__ int64_t sums[kCount][kWarpsPerLargeBlock];
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    const int64_t amount = addends[i].amount;
    const int64_t sum = __any_sync(kFullWarp, amount != 0) ? SumOverLanes(amount) : 0;
    if (Lane() == 0) sums[i][threadIdx.x / kWarpSize] = sum;
  }
  __syncthreads();
  if (threadIdx.x > 0) return;
#pragma unroll
  for (int i = 0; i < kCount; ++i) {
    int64_t sum = 0;
    for (const int64_t part : sums[i]) sum += part;
    if (sum != 0) FetchAdd(addends[i].total, sum);
  }
}

// Zeroes or fills `count` words, rounded up to 128. They are aligned to 16 bytes.
__device__ inline void FillWords(uint32_t* words, int count, uint32_t value) {
  __syncwarp();
  for (int first = 0; first < count; first += 4 * kWarpSize) {
    reinterpret_cast<uint4*>(words + first)[Lane()] = {value, value, value, value};
  }
  __syncwarp();
}

template <typename Count, typename Emit>
__global__ void __launch_bounds__(kLargeBlockThreads)
    ListTasksKernel(int64_t items, int per_block, int64_t* listed, Count count_of, Emit emit) {
  __shared__ int64_t ends[kLargeBlockThreads];
  __shared__ int64_t first_task;
  const int64_t first_item = int64_t{blockIdx.x} * per_block;
  const bool present = threadIdx.x < per_block && first_item + threadIdx.x < items;
  const int64_t count = present ? count_of(first_item + threadIdx.x) : 0;
  if (!__syncthreads_or(count > 0)) return;
  int64_t end = ends[threadIdx.x] = SumThroughLane(count);
  __syncthreads();
  for (int warp = threadIdx.x / kWarpSize; warp > 0; --warp) end += ends[warp * kWarpSize - 1];
  __syncthreads();
  ends[threadIdx.x] = end;
  if (threadIdx.x == kLargeBlockThreads - 1) first_task = FetchAdd(listed, end);
  __syncthreads();
  for (int64_t task = threadIdx.x; task < ends[kLargeBlockThreads - 1];
       task += kLargeBlockThreads) {
    int item = 0;
    for (int step = kLargeBlockThreads / 2; step > 0; step /= 2) {
      if (ends[item + step - 1] <= task) item += step;
    }
    emit(first_task + task, first_item + item, int32_t(task - (item > 0 ? ends[item - 1] : 0)));
  }
}

// Calls emit(place, item, number) for count_of(item) tasks of each item. The places are counted in
// `*listed`, and an item's are consecutive. The items come nearly in order, which keeps neighbours'
// rows of B in the caches; no result depends on it.
template <typename Count, typename Emit>
absl::Status ListTasks(int64_t items, int64_t* listed, Stream& stream, Count count_of, Emit emit) {
  // Few items may still have many tasks.
  const int per_block = std::clamp<int64_t>(items / 256, 1, kLargeBlockThreads);
  const Warps warps = {CeilDiv(items, per_block) * kWarpsPerLargeBlock, kWarpsPerLargeBlock};
  return Launch(ListTasksKernel<Count, Emit>, warps, stream, items, per_block, listed, count_of,
                emit);
}

}  // namespace sparsed::cuda::spgemm
