// One pass over the vectors of a CgGroup, on the GPU. kernels/primitives/cpu/vector_pass.h has the
// contract.
#pragma once

#include "kernels/runtime/cuda/reduce.cuh"
#include "kernels/solvers/cg/cuda/tuning.h"
#include "kernels/solvers/cg/group.h"

namespace sparsed::cuda {

// Thread t works on column t % width. Adds `sums` over each column's threads, of which the first
// gets the totals.
template <int kSums>
__device__ void SumOverRows(Sums<kSums>& sums, int width) {
  __shared__ double held[kSums][kSweep.threads];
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
__global__ void __launch_bounds__(kSweep.threads)
    SweepKernel(int64_t rows, Pass pass, double* partial, unsigned* ticket) {
  constexpr int kSums = Pass::kSums;
  const int width = pass.v.columns.width;
  const int column = threadIdx.x % width;
  const int line = threadIdx.x / width;
  const int lines = kSweep.threads / width;
  const CgState state = pass.v.states[column];
  const int tile_rows = kSweep.rows_per_thread * lines;
  const int64_t tiles = pass.Takes(state) ? CeilDiv(rows, tile_rows) : 0;
  Sums<kSums> sums{};
  for (int64_t tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int64_t first = (Pass::kBackward ? tiles - 1 - tile : tile) * tile_rows + line;
    decltype(pass.Load(0, 0)) loaded[kSweep.rows_per_thread];
#pragma unroll
    for (int i = 0; i < kSweep.rows_per_thread; ++i) {
      if (const int64_t row = first + i * lines; row < rows) {
        loaded[i] = pass.Load(row, column);
      }
    }
#pragma unroll
    for (int i = 0; i < kSweep.rows_per_thread; ++i) {
      if (const int64_t row = first + i * lines; row < rows) {
        [[maybe_unused]] const Sums<kSums> terms = pass.Apply(row, column, state, loaded[i]);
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
    if (line == 0) pass.Finish(column, pass.v.states[column], sums);
  }
}

template <typename Pass>
absl::Status Sweep(int64_t rows, const Pass& pass, Stream& stream) {
  static_assert(CgGroup::kMaxColumns <= kSweep.threads);
  const int width = pass.v.columns.width;
  const int lines = kSweep.threads / width;
  const int64_t blocks =
      std::clamp<int64_t>(CeilDiv(rows, kSweep.rows_per_thread * lines), 1,
                          Pass::kSums > 0 ? kSweep.MaxSummingBlocks(width) : INT32_MAX);
  Workspace* const workspace = AsCuda(stream).workspace();
  DeviceArray larger;
  if (const int64_t slots = blocks * width * Pass::kSums; slots > Workspace::kSlots) {
    SPARSED_ASSIGN_OR_RETURN(larger, stream.Allocate(DType::kF64, slots));
  }
  SweepKernel<<<blocks, lines * width, 0, Native(stream)>>>(
      rows, pass, larger.empty() ? workspace->slots : larger.data<double>(), &workspace->ticket);
  return Check(cudaGetLastError(), "SweepKernel");
}

}  // namespace sparsed::cuda
