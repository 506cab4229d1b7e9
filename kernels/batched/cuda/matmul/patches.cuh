// The ways to sum one patch of one result from the tiles. Shared memory's bandwidth bounds each, so
// they differ in how many loads a multiply-add takes.
//
// Each has kThreads neighbouring threads call Multiply(batch, matrix, patch_row, patch_column). A
// multiprocessor must have registers for kResidentBlocks, where zero leaves that to the compiler.
#pragma once

#include "kernels/batched/cuda/matmul/launch.h"
#include "kernels/batched/cuda/matmul/tuning.h"
#include "kernels/batched/cuda/mma.cuh"
#include "kernels/batched/cuda/tile.cuh"

namespace sparsed::cuda {

template <typename T>
__device__ T* MatrixInTile(const TiledOperand& operand, int matrix) {
  return TileStart<T>(operand.tile_offset, blockIdx.x * operand.block_stride) +
         matrix * operand.matrix_step;
}

// The address in shared memory of entry (row, column), to which a step along the depth adds bytes.
template <typename T>
__device__ unsigned AddressInTile(const TiledOperand& operand, int matrix, int row, int column) {
  return Settled(__cvta_generic_to_shared(MatrixInTile<T>(operand, matrix) +
                                          row * operand.row_step + column * operand.column_step));
}

template <typename T>
__device__ T ReadShared(unsigned address) {
  return *static_cast<const T*>(__cvta_shared_to_generic(address));
}

// Writes alpha * sum + beta * C to one result, in its tile or in global memory.
template <typename T>
class Epilogue {
 public:
  __device__ Epilogue(const ProductBatch& batch, int matrix)
      : alpha_(static_cast<T>(batch.alpha)),
        beta_(static_cast<T>(batch.beta)),
        result_(batch.stores_directly
                    ? static_cast<T*>(batch.result.data) + blockIdx.x * batch.result.block_stride +
                          matrix * batch.result.size
                    : MatrixInTile<T>(batch.result, matrix)),
        row_step_(batch.stores_directly ? batch.columns : batch.result.row_step),
        addend_(batch.c.stride == 0 ? static_cast<const T*>(batch.c.data) : result_),
        addend_row_step_(batch.c.stride == 0 ? batch.columns : row_step_) {}

  __device__ void Write(int row, int column, T sum) const {
    const T scaled = beta_ == 0 ? 0 : beta_ * addend_[row * addend_row_step_ + column];
    result_[row * row_step_ + column] = fma(alpha_, sum, scaled);
  }

  // The same for a whole, aligned chunk.
  __device__ void Write(int row, int column, Chunk<T> sums) const {
    Chunk<T> addend{};
    if (beta_ != 0) {
      addend = reinterpret_cast<const Chunk<T>&>(addend_[row * addend_row_step_ + column]);
    }
#pragma unroll
    for (int i = 0; i < Chunk<T>::kValues; ++i) {
      sums.values[i] = fma(alpha_, sums.values[i], beta_ * addend.values[i]);
    }
    reinterpret_cast<Chunk<T>&>(result_[row * row_step_ + column]) = sums;
  }

 private:
  T alpha_;
  T beta_;
  T* result_;
  int row_step_;
  const T* addend_;
  int addend_row_step_;
};

// One load for 2 multiply-adds. The patch's rows and columns are distributed cyclically, so that
// neighbouring threads read neighbouring values. Past the matrix's edge it repeats the last row or
// column.
template <typename T>
struct ScalarPatch {
  static constexpr int kThreads = 1;
  static constexpr int kResidentBlocks = 0;

  __device__ static void Multiply(const ProductBatch& batch, int matrix, int patch_row,
                                  int patch_column) {
    const auto row = [&](int r) { return patch_row + r * batch.patch_rows; };
    const auto column = [&](int c) { return patch_column + c * batch.patch_columns; };
    unsigned a[kPatchSide];
    unsigned b[kPatchSide];
#pragma unroll
    for (int i = 0; i < kPatchSide; ++i) {
      a[i] = AddressInTile<T>(batch.a, matrix, min(row(i), batch.rows - 1), 0);
      b[i] = AddressInTile<T>(batch.b, matrix, 0, min(column(i), batch.columns - 1));
    }

    T sums[kPatchSide][kPatchSide] = {};
#pragma unroll 4
    for (int k = 0; k < batch.depth; ++k) {
#pragma unroll
      for (int r = 0; r < kPatchSide; ++r) {
#pragma unroll
        for (int c = 0; c < kPatchSide; ++c) {
          sums[r][c] = fma(ReadShared<T>(a[r]), ReadShared<T>(b[c]), sums[r][c]);
        }
      }
#pragma unroll
      for (int i = 0; i < kPatchSide; ++i) {
        a[i] += batch.a.column_step * sizeof(T);
        b[i] += batch.b.row_step * sizeof(T);
      }
    }

    const Epilogue<T> epilogue(batch, matrix);
#pragma unroll
    for (int r = 0; r < kPatchSide; ++r) {
      if (row(r) >= batch.rows) break;
#pragma unroll
      for (int c = 0; c < kPatchSide; ++c) {
        if (column(c) >= batch.columns) break;
        epilogue.Write(row(r), column(c), sums[r][c]);
      }
    }
  }
};

// One load for 8 multiply-adds. Where an operand's chunks run along the depth, the patch takes its
// rows or columns cyclically. Where they run across, it takes those of one chunk.
template <bool kTransposeA, bool kTransposeB>
struct ChunkedPatch {
  static constexpr int kThreads = 1;
  static constexpr int kResidentBlocks = 0;
  static_assert(kPatchSide == Chunk<float>::kValues);

  __device__ static void Multiply(const ProductBatch& batch, int matrix, int patch_row,
                                  int patch_column) {
    const auto row = [&](int r) {
      return kTransposeA ? patch_row * kPatchSide + r : patch_row + r * batch.patch_rows;
    };
    const auto column = [&](int c) {
      return kTransposeB ? patch_column + c * batch.patch_columns : patch_column * kPatchSide + c;
    };
    unsigned a[kPatchSide];
    unsigned b[kPatchSide];
#pragma unroll
    for (int i = 0; i < kPatchSide; ++i) {
      a[i] = AddressInTile<float>(batch.a, matrix, row(kTransposeA ? 0 : i), kTransposeA ? i : 0);
      b[i] =
          AddressInTile<float>(batch.b, matrix, kTransposeB ? 0 : i, column(kTransposeB ? i : 0));
    }

    Chunk<float> sums[kPatchSide] = {};
#pragma unroll 2
    for (int first = 0; first < batch.depth; first += kPatchSide) {
      Chunk<float> left[kPatchSide];
      Chunk<float> right[kPatchSide];
#pragma unroll
      for (int i = 0; i < kPatchSide; ++i) {
        left[i] = ReadShared<Chunk<float>>(a[i]);
        right[i] = ReadShared<Chunk<float>>(b[i]);
        a[i] += batch.a.column_step * kChunkBytes;
        b[i] += batch.b.row_step * kChunkBytes;
      }
#pragma unroll
      for (int k = 0; k < kPatchSide; ++k) {
#pragma unroll
        for (int r = 0; r < kPatchSide; ++r) {
#pragma unroll
          for (int c = 0; c < kPatchSide; ++c) {
            sums[r].values[c] =
                fmaf(kTransposeA ? left[k].values[r] : left[r].values[k],
                     kTransposeB ? right[c].values[k] : right[k].values[c], sums[r].values[c]);
          }
        }
      }
    }

    const Epilogue<float> epilogue(batch, matrix);
#pragma unroll
    for (int r = 0; r < kPatchSide; ++r) {
      if constexpr (kTransposeB) {
#pragma unroll
        for (int c = 0; c < kPatchSide; ++c) epilogue.Write(row(r), column(c), sums[r].values[c]);
      } else {
        epilogue.Write(row(r), column(0), sums[r]);
      }
    }
  }
};

// One load for 8 multiply-adds, on the tensor cores. Past the matrix's edge it repeats the last row
// or column, and past the depth it multiplies zeros.
struct TensorPatch {
  static constexpr int kThreads = kWarpSize;
  static constexpr int kResidentBlocks = 8;

  // Where the patch's i-th row or column lies within it. Half a warp reads 4 of them at 4 depths.
  // If the operand's pitch is odd, those lie in different banks when they are 4 apart.
  __device__ static int Place(const TiledOperand& operand, int i) {
    return (operand.row_step & operand.column_step & 1) != 0 ? i % 4 * 4 + i / 4 : i;
  }

  __device__ static void Multiply(const ProductBatch& batch, int matrix, int patch_row,
                                  int patch_column) {
    const int g = threadIdx.x % kWarpSize / 4;
    const int t = threadIdx.x % 4;
    const auto row = [&](int r) { return patch_row * kTensorPatchSide + Place(batch.a, r); };
    const auto column = [&](int c) { return patch_column * kTensorPatchSide + Place(batch.b, c); };
    unsigned a[2];
    unsigned b[2];
#pragma unroll
    for (int half = 0; half < 2; ++half) {
      a[half] = AddressInTile<double>(batch.a, matrix, min(row(g + 8 * half), batch.rows - 1), t);
      b[half] =
          AddressInTile<double>(batch.b, matrix, t, min(column(g + 8 * half), batch.columns - 1));
    }

    double sums[2][2][2] = {};  // By half of the rows, half of the columns, and column.
    const auto step = [&](bool real) {
      const auto read = [&](unsigned& address, int depth_step) {
        const double value = real ? ReadShared<double>(address) : 0;
        address += 4 * depth_step * sizeof(double);
        return value;
      };
      const double2 left = {read(a[0], batch.a.column_step), read(a[1], batch.a.column_step)};
#pragma unroll
      for (int half = 0; half < 2; ++half) {
        MultiplyAdd16x8x4(left, read(b[half], batch.b.row_step), sums[0][half], sums[1][half]);
      }
    };
#pragma unroll 2
    for (int steps = batch.depth / 4; steps > 0; --steps) step(true);
    if (batch.depth % 4 != 0) step(t < batch.depth % 4);

    const Epilogue<double> epilogue(batch, matrix);
    // Where it can, a lane writes its two neighbouring columns as one chunk.
    if (Place(batch.b, 1) == 1 && batch.columns % 2 == 0) {
#pragma unroll
      for (int i = 0; i < 4; ++i) {
        const int r = row(g + i / 2 * 8);
        const int c = column(i % 2 * 8 + 2 * t);
        const double(&pair)[2] = sums[i / 2][i % 2];
        if (r < batch.rows && c < batch.columns)
          epilogue.Write(r, c, Chunk<double>{{pair[0], pair[1]}});
      }
      return;
    }
#pragma unroll
    for (int i = 0; i < 8; ++i) {
      const int r = row(g + i / 4 * 8);
      const int c = column(i / 2 % 2 * 8 + 2 * t + i % 2);
      if (r < batch.rows && c < batch.columns) epilogue.Write(r, c, sums[i / 4][i / 2 % 2][i % 2]);
    }
  }
};

}  // namespace sparsed::cuda
