// Kernels in which each warp works alone, and what its lanes do together.
#pragma once

#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/spgemm/cuda/rows.h"
#include "kernels/spgemm/cuda/tuning.h"

namespace sparsed::cuda::spgemm {

inline constexpr int kThreads = kWarpsPerBlock * kWarpSize;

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

__device__ inline int64_t SumOverLanes(int64_t value) {
  return FromLane(SumThroughLane(value), kWarpSize - 1);
}

__device__ inline int64_t FetchAdd(int64_t* total, int64_t amount) {
  return atomicAdd(reinterpret_cast<unsigned long long*>(total), amount);
}

// Adds every lane's amount, with one atomic operation at most.
__device__ inline void AddOverLanes(int64_t* total, int64_t amount) {
  if (!__any_sync(kFullWarp, amount != 0)) return;
  amount = SumOverLanes(amount);
  if (Lane() == 0) FetchAdd(total, amount);
}

// Zeroes or fills `count` words, rounded up to 128. They are aligned to 16 bytes.
__device__ inline void FillWords(uint32_t* words, int count, uint32_t value) {
  __syncwarp();
  for (int first = 0; first < count; first += 4 * kWarpSize) {
    reinterpret_cast<uint4*>(words + first)[Lane()] = {value, value, value, value};
  }
  __syncwarp();
}

template <typename TasksOf>
__global__ void ListTasksKernel(int64_t items, TasksOf tasks_of, Counters* counters, Task* list) {
  const int64_t item = WarpInGrid() * kWarpSize + Lane();
  const int count = item < items ? tasks_of(item) : 0;
  if (!__any_sync(kFullWarp, count > 0)) return;
  const int through = SumThroughLane(count);
  const int64_t first = Lane() == kWarpSize - 1 ? FetchAdd(&counters->tasks, through) : 0;
  Task* tasks = list + FromLane(first, kWarpSize - 1) + through - count;
  for (int number = 0; number < count; ++number) tasks[number] = {int32_t(item), number};
}

// Lists tasks_of(item) tasks for each item, `count` in all. The items come nearly in order, which
// keeps neighbours' rows of B in the caches; no result depends on it.
template <typename TasksOf>
absl::StatusOr<DeviceArray> ListTasks(int64_t items, int64_t count, Stream& stream,
                                      TasksOf tasks_of) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray list, stream.AllocateScratch(count * sizeof(Task)));
  SPARSED_ASSIGN_OR_RETURN(const DeviceCounters counters, DeviceCounters::Create(0, stream));
  SPARSED_RETURN_IF_ERROR(Launch(ListTasksKernel<TasksOf>, {CeilDiv(items, kWarpSize)}, stream,
                                 items, tasks_of, counters.counters(), list.data<Task>()));
  return list;
}

}  // namespace sparsed::cuda::spgemm
