// Which threads work on a matrix of each order. Tuned on an H100.
#pragma once

#include "kernels/batched/cholesky_operands.h"
#include "kernels/batched/cuda/tile.h"

namespace sparsed::cuda {

// Up to this order the fused kernel is faster than the blocked one at every job.
inline constexpr int kAlwaysFusedOrder = 96;

// Beyond it, a triangle in f64 leaves a multiprocessor registers for too few teams to invert well.
constexpr int MaxFusedOrder(int value_bytes, bool invert) {
  return invert && value_bytes == sizeof(double) ? kAlwaysFusedOrder : 128;
}

// Whether the fused kernel takes the job, and not the blocked one. Its inverse has no stage at
// which it holds a factor. Its substitution is the faster, which decides when that is most of the
// work.
inline bool IsFused(const CholeskyOperands& operands) {
  constexpr int kFewRightHandSides = 16;
  const int64_t order = operands.layout.order;
  const bool invert = operands.job == CholeskyJob::kInverse;
  if (order > MaxFusedOrder(static_cast<int>(SizeOf(operands.a.dtype())), invert)) return false;
  if (invert) return !operands.factored;
  return order <= kAlwaysFusedOrder || (operands.job == CholeskyJob::kSolve &&
                                        (operands.factored || operands.width > kFewRightHandSides));
}

// How a team reaches its matrix. Going straight to global memory leaves the other triangle unread
// and takes no shared memory, but is slow where neighbouring threads fill only part of a sector.
enum class Access { kThroughTile, kDirect };

// A team of side x side threads holds one matrix in its registers, cut into span x span blocks of
// which each thread has one entry. So a shape serves orders up to side * span.
struct TeamShape {
  int side;
  int span;
  int block_threads;
  int resident_warps;  // A multiprocessor must have registers for this many.
  Access access = Access::kThroughTile;

  constexpr int order() const { return side * span; }
  constexpr int threads() const { return side * side; }
  constexpr int resident_blocks() const { return resident_warps * 32 / block_threads; }
  constexpr int teams() const { return block_threads / threads(); }
};

// Whether a block of rows lies within every order that a shape serves, and so needs no guards.
constexpr bool IsWholeBlock(int side, int span, int block) { return side == 1 || block < span - 2; }

// Up to this order a thread has a matrix to itself, and each order has its own code.
inline constexpr int kMaxOrderOfOneThread = 8;

// A step costs a thread span^2 / 2 multiply-adds for 2 * span values fetched, so the longest span
// that fits the registers is the best. Each entry is {side, span, block_threads, resident_warps}.
inline constexpr TeamShape kDoubleShapes[] = {
    {2, 6, 64, 16},
    {2, 8, 32, 12},
    {4, 6, 64, 16},
    {4, 8, 32, 12},
    {4, 10, 32, 8},
    {4, 12, 32, 8},
    {8, 8, 64, 16, Access::kDirect},
    {8, 10, 64, 12, Access::kDirect},
    {8, 12, 64, 8, Access::kDirect},
    {16, 7, 256, 16, Access::kDirect},
    {16, 8, 256, 16, Access::kDirect},
};
// The last one's tile would leave shared memory room for only three of its four teams.
inline constexpr TeamShape kFloatInverseShapes[] = {
    {2, 6, 64, 24},  {2, 8, 64, 20},
    {2, 10, 32, 16}, {2, 12, 32, 12},
    {4, 8, 32, 20},  {4, 10, 32, 16},
    {4, 12, 32, 12}, {4, 14, 32, 8},
    {4, 16, 32, 8},  {8, 10, 64, 16},
    {8, 12, 64, 12}, {8, 14, 64, 8},
    {8, 15, 64, 8},  {8, 16, 64, 8, Access::kDirect},
};

// Code grows with the cube of the span. A factor takes a third of an inverse's arithmetic, so the
// longest spans would not repay their build time.
inline constexpr TeamShape kFloatFactorShapes[] = {
    {2, 6, 64, 24},
    {2, 8, 64, 20},
    {4, 6, 64, 24},
    {4, 8, 32, 20},
    {4, 10, 32, 16},
    {4, 12, 32, 12},
    {8, 8, 64, 24, Access::kDirect},
    {8, 10, 64, 16, Access::kDirect},
    {8, 12, 64, 12, Access::kDirect},
    {16, 7, 256, 24, Access::kDirect},
    {16, 8, 256, 24, Access::kDirect},
};

// The first shape that serves `order`, which is at most MaxFusedOrder.
constexpr TeamShape TeamShapeFor(int order, int value_bytes, bool invert) {
  const bool wide = value_bytes == sizeof(double);
  if (order <= kMaxOrderOfOneThread) {
    return {1, order, order <= 4 ? 256 : 64, wide && order > 4 ? 12 : 24};
  }
  const TeamShape* shape =
      wide ? kDoubleShapes : (invert ? kFloatInverseShapes : kFloatFactorShapes);
  while (shape->order() < order) ++shape;
  return *shape;
}

// Right-hand sides that a thread solves for at once, if there are many.
constexpr int ColumnsPerThread(int side) { return side >= 8 ? 4 : 2; }

// Right-hand sides pass through a tile too, while the block's shared memory stays about this size.
inline constexpr int kMaxBytesWithRightHandSides = 72 << 10;

}  // namespace sparsed::cuda
