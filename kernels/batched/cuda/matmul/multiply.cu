#include "kernels/batched/cuda/matmul/launch.h"
#include "kernels/batched/cuda/matmul/matmul.h"
#include "kernels/batched/cuda/matmul/tuning.h"
#include "kernels/batched/cuda/tile.cuh"

namespace sparsed::cuda {
namespace {

template <typename T>
__device__ T* MatrixInTile(const TiledOperand& operand, int matrix) {
  return TileStart<T>(operand.tile_offset, blockIdx.x * operand.block_stride) +
         matrix * operand.matrix_step;
}

// Sums one patch of one result. Its rows and columns are distributed cyclically, so that
// neighbouring threads read neighbouring values. Past the matrix's edge it repeats the last row or
// column.
template <typename T>
__device__ void MultiplyPatch(const ProductBatch& batch, int matrix, int first_row,
                              int first_column) {
  const auto row = [&](int r) { return first_row + r * batch.patch_rows; };
  const auto column = [&](int c) { return first_column + c * batch.patch_columns; };
  // In bytes, so that a step along the depth is one addition for each value.
  unsigned a[kPatchSide];
  unsigned b[kPatchSide];
  const auto offset_of = [](const T* value) {
    return Settled(reinterpret_cast<const char*>(value) - SharedMemory<char>());
  };
#pragma unroll
  for (int i = 0; i < kPatchSide; ++i) {
    a[i] = offset_of(MatrixInTile<T>(batch.a, matrix) +
                     min(row(i), batch.rows - 1) * batch.a.row_step);
    b[i] = offset_of(MatrixInTile<T>(batch.b, matrix) +
                     min(column(i), batch.columns - 1) * batch.b.column_step);
  }

  T sums[kPatchSide][kPatchSide] = {};
#pragma unroll 4
  for (int k = 0; k < batch.depth; ++k) {
#pragma unroll
    for (int r = 0; r < kPatchSide; ++r) {
#pragma unroll
      for (int c = 0; c < kPatchSide; ++c) {
        sums[r][c] = fma(*SharedMemory<T>(a[r]), *SharedMemory<T>(b[c]), sums[r][c]);
      }
    }
#pragma unroll
    for (int i = 0; i < kPatchSide; ++i) {
      a[i] += batch.a.column_step * sizeof(T);
      b[i] += batch.b.row_step * sizeof(T);
    }
  }

  const T alpha = static_cast<T>(batch.alpha);
  const T beta = static_cast<T>(batch.beta);
  T* result = MatrixInTile<T>(batch.result, matrix);
  const T* addend = batch.c.stride == 0 ? static_cast<const T*>(batch.c.data) : result;
  const int addend_row_step = batch.c.stride == 0 ? batch.columns : batch.result.row_step;
#pragma unroll
  for (int r = 0; r < kPatchSide; ++r) {
    if (row(r) >= batch.rows) break;
#pragma unroll
    for (int c = 0; c < kPatchSide; ++c) {
      if (column(c) >= batch.columns) break;
      const T scaled = beta == 0 ? 0 : beta * addend[row(r) * addend_row_step + column(c)];
      result[row(r) * batch.result.row_step + column(c)] = fma(alpha, sums[r][c], scaled);
    }
  }
}

// A block copies a run of consecutive matrices of each operand into shared memory, multiplies them
// there and copies the results out. So each byte is read once and written once, in whole chunks,
// whatever the shapes and transpositions. Every sum runs from left to right.
template <typename T>
__global__ void __launch_bounds__(kMatmulThreads) SmallProductsKernel(ProductBatch batch) {
  const int64_t first = int64_t{blockIdx.x} * batch.matrices_per_block;
  const int matrices =
      static_cast<int>(min(int64_t{batch.matrices_per_block}, batch.count - first));
  const auto start_loading = [&](const TiledOperand& operand) {
    StartLoadingTile<kMatmulThreads>(
        MatrixInTile<T>(operand, 0), operand.tile,
        static_cast<const T*>(operand.data) + blockIdx.x * operand.block_stride,
        operand.size + (matrices - 1) * operand.stride);
  };
  start_loading(batch.a);
  start_loading(batch.b);
  if (batch.beta != 0 && batch.c.stride != 0) start_loading(batch.c);
  AwaitTiles();

  const int patches = matrices * batch.patch_rows * batch.patch_columns;
  for (int patch = threadIdx.x; patch < patches; patch += kMatmulThreads) {
    const int band = batch.by_patch_columns.Divide(patch);
    const int matrix = batch.by_patch_rows.Divide(band);
    MultiplyPatch<T>(batch, matrix, band - matrix * batch.patch_rows,
                     patch - band * batch.patch_columns);
  }
  __syncthreads();  // Every patch is in the tile before any thread stores a neighbour's.
  StoreTile<kMatmulThreads>(
      MatrixInTile<T>(batch.result, 0), batch.result.tile,
      static_cast<T*>(batch.result.data) + blockIdx.x * batch.result.block_stride,
      matrices * batch.result.size);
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
  return VisitReal(dtype, [&]<typename T>(T) {
    return LaunchWithTiles(SmallProductsKernel<T>, batch,
                           CeilDiv(batch.count, batch.matrices_per_block), kMatmulThreads,
                           batch.shared_bytes, stream);
  });
}

absl::Status SpreadAddend(const MatmulOperands& operands, double scale, Stream& stream) {
  if (scale == 0) return stream.Zero(operands.result.data(), operands.result.bytes());
  return VisitReal(operands.result.dtype(),
                   [&]<typename T>(T) { return Spread(operands, static_cast<T>(scale), stream); });
}

}  // namespace sparsed::cuda
