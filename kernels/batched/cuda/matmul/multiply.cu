#include "kernels/batched/cuda/matmul/launch.h"
#include "kernels/batched/cuda/matmul/matmul.h"
#include "kernels/batched/cuda/matmul/patches.cuh"

namespace sparsed::cuda {
namespace {

// StartLoadingTile for a single matrix that serves the whole batch. It goes through L1, since all
// blocks would otherwise queue for the same few lines of L2.
template <typename T>
__device__ void StartLoadingSingle(const TiledOperand& operand) {
  T* const tile = MatrixInTile<T>(operand, 0);
  const T* const from = static_cast<const T*>(operand.data);
  ShareOut<kMatmulThreads>(
      operand.tile, from, operand.size,
      [&](int place, int at) {
        asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(
                         static_cast<unsigned>(__cvta_generic_to_shared(tile + place))),
                     "l"(from + at)
                     : "memory");
      },
      [&](int at) { __pipeline_memcpy_async(tile + at, from + at, sizeof(T)); });
}

// A block copies a run of consecutive matrices of each operand into shared memory, multiplies them
// there and copies the results out, unless the patches store them directly. So each byte is read
// once and written once, whatever the shapes and transpositions. Every sum runs in a fixed order.
template <typename T, typename Patch>
__global__ void __launch_bounds__(kMatmulThreads, Patch::kResidentBlocks)
    SmallProductsKernel(ProductBatch batch) {
  const int64_t first = int64_t{blockIdx.x} * batch.matrices_per_block;
  const int matrices =
      static_cast<int>(min(int64_t{batch.matrices_per_block}, batch.count - first));
  const auto start_loading = [&](const TiledOperand& operand) {
    if (operand.stride == 0) return StartLoadingSingle<T>(operand);
    StartLoadingTile<kMatmulThreads>(
        MatrixInTile<T>(operand, 0), operand.tile,
        static_cast<const T*>(operand.data) + blockIdx.x * operand.block_stride,
        matrices * operand.size);
  };
  start_loading(batch.a);
  start_loading(batch.b);
  if (batch.beta != 0 && batch.c.stride != 0) start_loading(batch.c);
  AwaitTiles();

  const int patches = matrices * batch.patch_rows * batch.patch_columns;
  for (int patch = threadIdx.x / Patch::kThreads; patch < patches;
       patch += kMatmulThreads / Patch::kThreads) {
    const int band = batch.by_patch_columns.Divide(patch);
    const int matrix = batch.by_patch_rows.Divide(band);
    Patch::Multiply(batch, matrix, band - matrix * batch.patch_rows,
                    patch - band * batch.patch_columns);
  }
  if (batch.stores_directly) return;
  __syncthreads();  // Every patch is in the tile before any thread stores a neighbour's.
  StoreTile<kMatmulThreads>(
      MatrixInTile<T>(batch.result, 0), batch.result.tile,
      static_cast<T*>(batch.result.data) + blockIdx.x * batch.result.block_stride,
      matrices * batch.result.size);
}

using Kernel = void (*)(ProductBatch);

Kernel KernelFor(const ProductBatch& batch, DType dtype) {
  if (batch.patch_kind == PatchKind::kTensor) return SmallProductsKernel<double, TensorPatch>;
  if (batch.patch_kind == PatchKind::kChunked) {
    const Kernel kernels[2][2] = {{SmallProductsKernel<float, ChunkedPatch<false, false>>,
                                   SmallProductsKernel<float, ChunkedPatch<false, true>>},
                                  {SmallProductsKernel<float, ChunkedPatch<true, false>>,
                                   SmallProductsKernel<float, ChunkedPatch<true, true>>}};
    return kernels[batch.a.column_step != 1][batch.b.column_step != 1];
  }
  return VisitReal(dtype,
                   []<typename T>(T) -> Kernel { return SmallProductsKernel<T, ScalarPatch<T>>; });
}

template <typename T>
absl::Status Spread(const MatmulOperands& operands, T scale, Stream& stream) {
  const T* c = operands.c.data<T>();
  const int64_t period = operands.c.size();
  T* result = operands.result.data<T>();
  return ForEach(operands.result.size(), stream,
                 [=] __device__(int64_t i) { result[i] = scale * c[i < period ? i : i % period]; });
}

}  // namespace

absl::Status LaunchSmallProducts(const ProductBatch& batch, DType dtype, Stream& stream) {
  return LaunchWithTiles(KernelFor(batch, dtype), batch,
                         CeilDiv(batch.count, batch.matrices_per_block), kMatmulThreads,
                         batch.shared_bytes, stream);
}

absl::Status SpreadAddend(const MatmulOperands& operands, double scale, Stream& stream) {
  if (scale == 0) return stream.Zero(operands.result.data(), operands.result.bytes());
  return VisitReal(operands.result.dtype(),
                   [&]<typename T>(T) { return Spread(operands, static_cast<T>(scale), stream); });
}

}  // namespace sparsed::cuda
