// What the kernel for small products is told about a batch.
#pragma once

#include <cstdint>

#include "kernels/batched/cuda/tile.h"
#include "kernels/runtime/device.h"

namespace sparsed::cuda {

// One operand's matrices in global memory and in a block's tile. Strides count values.
struct TiledOperand {
  void* data;
  int size;              // Of one matrix.
  int stride;            // `size`, or zero for a single matrix.
  int64_t block_stride;  // From one block's first matrix to the next one's.
  TileLayout tile;
  int tile_offset;  // In bytes.
  // Within the tile, after any transposition.
  int matrix_step;
  int row_step;
  int column_step;
};

// How a result is cut into patches, and who sums one. See patches.cuh.
enum class PatchKind {
  kScalar,   // A thread, which reads one value at a time.
  kChunked,  // A thread, which reads 16 bytes at a time. For f32, with extents that 4 divides.
  kTensor,   // A warp, on the tensor cores. For f64.
};

struct ProductBatch {
  TiledOperand a;
  TiledOperand b;
  TiledOperand c;  // Shares the result's tile. A single matrix needs none: the caches hold it.
  TiledOperand result;
  int64_t count;
  double alpha;
  double beta;
  int rows;
  int columns;
  int depth;
  PatchKind patch_kind;
  bool stores_directly;  // The result has no tile. Only with a beta of zero.
  int matrices_per_block;
  int patch_rows;     // Patches down a result.
  int patch_columns;  // Patches across it.
  Divisor by_patch_rows;
  Divisor by_patch_columns;
  int shared_bytes;
};

absl::Status LaunchSmallProducts(const ProductBatch& batch, DType dtype, Stream& stream);

}  // namespace sparsed::cuda
