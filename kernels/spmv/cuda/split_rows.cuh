// Finishes the rows that are cut into pieces, by adding up the pieces' sums in a fixed order.
#pragma once

#include "kernels/runtime/cuda/reduce.cuh"
#include "kernels/spmv/cuda/operands.cuh"

namespace sparsed::cuda::spmv {

// A warp takes each row, for each of `width` sums: the columns of one product, or several products.
template <typename T, int kMax>
__global__ void JoinPieces(const SplitRow* rows, int count, int64_t width,
                           const __grid_constant__ Products<T, kMax> products) {
  WaitForEarlierKernels();
  LetNextKernelStart();
  const int64_t warps = int64_t{gridDim.x} * blockDim.x / kWarpSize;
  const int lane = threadIdx.x % kWarpSize;
  for (int64_t at = (int64_t{blockIdx.x} * blockDim.x + threadIdx.x) / kWarpSize;
       at < count * width; at += warps) {
    const SplitRow row = rows[at / width];
    const int64_t column = at % width;
    const T* pieces = products.pieces + row.first_piece * width + column;
    T sum = 0;
#pragma unroll 8
    for (int i = lane; i < row.pieces; i += kWarpSize) sum += __ldcg(pieces + i * width);
    sum = SumOverLanes(sum);
    if (lane == 0) products[column].Store(kMax == 1 ? row.row * width + column : row.row, sum);
  }
}

// Gives `products` room for the pieces' sums, calls `multiply`, and queues the join.
template <typename T, int kMax, typename Multiply>
absl::Status WithSplitRows(const Layout& layout, int64_t width, Products<T, kMax>& products,
                           Stream& stream, Multiply multiply) {
  const Tiling& tiling = layout.tiling;
  if (tiling.split_count == 0) return multiply();
  DeviceArray scratch;
  products.pieces = reinterpret_cast<T*>(AsCuda(stream).workspace()->slots);
  if (const int64_t sums = tiling.piece_count * width; sums > Workspace::kSlots) {
    SPARSED_ASSIGN_OR_RETURN(scratch, stream.Allocate(DTypeOf<T>(), sums));
    products.pieces = scratch.data<T>();
  }
  SPARSED_RETURN_IF_ERROR(multiply());
  constexpr int kWarps = 4;
  const int64_t blocks = std::min<int64_t>(CeilDiv(tiling.split_count * width, kWarps), 1 << 20);
  return LaunchKernel(JoinPieces<T, kMax>,
                      {dim3(blocks), kWarps * kWarpSize, 0, layout.card.hopper}, stream,
                      tiling.split_rows.data<SplitRow>(), tiling.split_count, width, products);
}

}  // namespace sparsed::cuda::spmv
