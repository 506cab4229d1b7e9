// Launches for work with one independent item a thread.
#pragma once

#include <algorithm>
#include <cstdint>

#include "kernels/core/host_device.h"
#include "kernels/runtime/cuda/stream.h"

namespace sparsed::cuda {

inline constexpr int kWarpSize = 32;
inline constexpr unsigned kFullWarp = 0xffffffff;

template <typename Body>
__global__ void ForEachKernel(int64_t count, Body body) {
  const int64_t stride = int64_t{gridDim.x} * blockDim.x;
  for (int64_t i = int64_t{blockIdx.x} * blockDim.x + threadIdx.x; i < count; i += stride) body(i);
}

// Queues body(i) for each i in [0, count).
template <typename Body>
absl::Status ForEach(int64_t count, Stream& stream, Body body) {
  constexpr int kThreads = 256;
  constexpr int64_t kMaxBlocks = 1 << 16;
  if (count <= 0) return absl::OkStatus();
  const auto blocks = static_cast<unsigned>(std::min(CeilDiv(count, kThreads), kMaxBlocks));
  ForEachKernel<<<blocks, kThreads, 0, Native(stream)>>>(count, body);
  return Check(cudaGetLastError(), "ForEach");
}

// Waits for, and returns, the least i in [0, count) for which holds(i) is true, or `count`.
template <typename Predicate>
absl::StatusOr<int64_t> FindFirst(int64_t count, Stream& stream, Predicate holds) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory, stream.Allocate(DType::kI64, 1));
  SPARSED_RETURN_IF_ERROR(stream.CopyToDevice(memory.data(), &count, sizeof(count)));
  auto* first = memory.data<long long>();
  SPARSED_RETURN_IF_ERROR(ForEach(count, stream, [=] __device__(int64_t i) {
    // The plain read spares the atomic unit when nearly every item holds.
    if (holds(i) && i < __ldcg(first)) atomicMin(first, static_cast<long long>(i));
  }));
  return stream.ReadIndex(memory, 0);
}

// Runs a CUB algorithm, which is called once to size its scratch and once to work.
template <typename Algorithm>
absl::Status RunCub(Stream& stream, Algorithm algorithm) {
  size_t bytes = 0;
  SPARSED_CUDA_TRY(algorithm(nullptr, bytes));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray scratch, stream.AllocateScratch(bytes));
  return Check(algorithm(scratch.data(), bytes), "CUB");
}

}  // namespace sparsed::cuda
