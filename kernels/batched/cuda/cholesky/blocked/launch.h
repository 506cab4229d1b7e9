// What the blocked kernel is told about a batch.
#pragma once

#include <cstdint>

#include "kernels/batched/cholesky_operands.h"
#include "kernels/batched/cuda/cholesky/blocked/tuning.h"
#include "kernels/runtime/device.h"

namespace sparsed::cuda {

// A matrix is cut into square blocks of this order, and filled up with the identity.
inline constexpr int kBlockOrder = 16;
inline constexpr int kBlockValues = kBlockOrder * kBlockOrder;

// The blocks of a lower triangle that has `side` of them along its diagonal.
SPARSED_HOST_DEVICE constexpr int BlocksInTriangle(int side) { return side * (side + 1) / 2; }

// The shared memory, in blocks, that a Workplace takes beside the matrix.
SPARSED_HOST_DEVICE constexpr int BlocksBesideMatrix(int side) { return 2 + side; }

template <typename T>
struct BlockedBatch {
  const T* a;
  const T* b;
  T* result;
  int32_t* info;
  T* log_determinant;  // May be null.
  int64_t count;
  int64_t size;  // The values of one matrix of `a`.
  int64_t width;
  // A matrix's right-hand sides are cut into slices, each for a thread block that factors the
  // matrix for itself. Other jobs have one slice.
  int64_t slice_width;
  int slices;
  int order;
  int side;  // Blocks along the diagonal.
  CholeskyJob job;
  bool factored;
  bool upper;
  bool packed;

  UpdateShares shares;
  int wave;  // The thread blocks that the card runs at once.

  // The first blocks of a triangle, which shared memory has no room for. `spill` has as many for
  // each thread block.
  int spilled_blocks;
  T* spill;
};

struct BlockedGrid {
  int matrices;  // gridDim.x, which strides through the batch. gridDim.y counts the slices.
  int threads;
  int shared_bytes;
  int max_shared_bytes;  // The card's limit for a thread block.
};

// The operands are checked, `a` is not empty, and the order is at most kMaxBlockedOrder.
absl::Status LaunchBlocked(const CholeskyOperands& operands, Stream& stream);

template <typename T>
absl::Status LaunchBlockedKernel(const BlockedBatch<T>& batch, const BlockedGrid& grid,
                                 Stream& stream);

}  // namespace sparsed::cuda
