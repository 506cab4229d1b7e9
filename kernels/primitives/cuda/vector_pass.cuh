// A pass of kernels/primitives/vector_pass.h on the GPU.
#pragma once

#include "kernels/primitives/columns.h"
#include "kernels/runtime/cuda/reduce.cuh"

namespace sparsed::cuda {

// Tuned on an H100.
struct PassShape {
  int threads;
  int rows_per_thread;

  // One block adds up the sums of all, which must not take long.
  constexpr int MaxSummingBlocks(int width) const { return std::min(1024, 8192 / width); }
};
inline constexpr PassShape kPassShape{256, 4};

// Thread t works on column t % width. Adds `sums` over each column's threads, of which the first
// gets the totals.
template <int kSums>
__device__ void SumOverRows(Totals<kSums>& sums, int width) {
  __shared__ double held[kSums][kPassShape.threads];
  for (int count = blockDim.x; count > width;) {
    const int half = (count / width + 1) / 2 * width;
    if (threadIdx.x >= half && threadIdx.x < count) {
      for (int i = 0; i < kSums; ++i) held[i][threadIdx.x] = sums[i];
    }
    __syncthreads();
    if (threadIdx.x + half < count) {
      for (int i = 0; i < kSums; ++i) sums[i] += held[i][threadIdx.x + half];
    }
    count = half;
  }
}

// A thread keeps to one column, and loads several rows before it stores any. Each block leaves its
// sums in `partial`, and the last to finish adds those and makes the decisions.
template <typename Pass>
__global__ void __launch_bounds__(kPassShape.threads)
    VectorPassKernel(int64_t rows, Pass pass, Totals<Pass::kSums>* totals, double* partial,
                     unsigned* ticket) {
  constexpr int kSums = Pass::kSums;
  const int width = pass.v.columns.width;
  const int column = threadIdx.x % width;
  const int line = threadIdx.x / width;
  const int lines = kPassShape.threads / width;
  const auto state = pass.v.states[column];
  const int tile_rows = kPassShape.rows_per_thread * lines;
  const int64_t tiles = pass.Takes(state) ? CeilDiv(rows, tile_rows) : 0;
  Totals<kSums> sums{};
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int64_t first = (Pass::kBackward ? tiles - 1 - tile : tile) * tile_rows + line;
    decltype(pass.Load(0, 0)) loaded[kPassShape.rows_per_thread];
#pragma unroll
    for (int i = 0; i < kPassShape.rows_per_thread; ++i) {
      if (const int64_t row = first + i * lines; row < rows) {
        loaded[i] = pass.Load(row, column);
      }
    }
#pragma unroll
    for (int i = 0; i < kPassShape.rows_per_thread; ++i) {
      if (const int64_t row = first + i * lines; row < rows) {
        [[maybe_unused]] const Totals<kSums> terms = pass.Apply(row, column, state, loaded[i]);
        if constexpr (kSums > 0) {
          for (int k = 0; k < kSums; ++k) sums[k] += terms[k];
        }
      }
    }
  }
  if constexpr (kSums > 0) {
    SumOverRows<kSums>(sums, width);
    const auto place = [&](int block, int k) { return (k * gridDim.x + block) * width + column; };
    if (line == 0) {
      for (int k = 0; k < kSums; ++k) partial[place(blockIdx.x, k)] = sums[k];
    }
    if (!IsLastBlock(ticket)) return;
    sums = {};
#pragma unroll 4
    for (int block = line; block < gridDim.x; block += lines) {
      for (int k = 0; k < kSums; ++k) sums[k] += __ldcg(&partial[place(block, k)]);
    }
    SumOverRows<kSums>(sums, width);
    if (line != 0) return;
    if (totals == nullptr) pass.Finish(column, pass.v.states[column], sums);
    if (totals != nullptr) totals[column] = sums;
  }
}

// Leaves each column's sums in `totals`, or if that is null calls Finish with them.
template <typename Pass>
absl::Status RunLocalPass(int64_t rows, const Pass& pass, Totals<Pass::kSums>* totals,
                          Stream& stream) {
  static_assert(ColumnRange::kMaxWidth <= kPassShape.threads);
  const int width = pass.v.columns.width;
  const int lines = kPassShape.threads / width;
  const int64_t blocks =
      std::clamp<int64_t>(CeilDiv(rows, kPassShape.rows_per_thread * lines), 1,
                          Pass::kSums > 0 ? kPassShape.MaxSummingBlocks(width) : INT32_MAX);
  Workspace* const workspace = AsCuda(stream).workspace();
  DeviceArray larger;
  if (const int64_t slots = blocks * width * Pass::kSums; slots > Workspace::kSlots) {
    SPARSED_ASSIGN_OR_RETURN(larger, stream.Allocate(DType::kF64, slots));
  }
  VectorPassKernel<<<blocks, lines * width, 0, Native(stream)>>>(
      rows, pass, totals, larger.empty() ? workspace->slots : larger.data<double>(),
      &workspace->ticket);
  return Check(cudaGetLastError(), "VectorPassKernel");
}

}  // namespace sparsed::cuda
