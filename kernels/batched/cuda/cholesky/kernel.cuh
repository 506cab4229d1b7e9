// The fused Cholesky kernel, and the choice among its instances.
#pragma once

#include <limits>

#include "kernels/batched/cuda/cholesky/launch.h"
#include "kernels/batched/cuda/cholesky/pivots.cuh"
#include "kernels/batched/cuda/cholesky/substitute.cuh"
#include "kernels/batched/cuda/cholesky/sweep.cuh"

namespace sparsed::cuda {

// A team of threads loads a matrix's triangle into its registers, eliminates it there and stores
// the result: each byte of global memory is read at most once and written once. A team is one
// thread, part of a warp or a whole block. Its arithmetic depends on nothing but the order, so a
// matrix has the same bits anywhere in any batch.
template <typename T, typename Tuned, bool kInvert>
__global__ void __launch_bounds__(Tuned::kShape.block_threads, Tuned::kShape.resident_blocks())
    CholeskyKernel(CholeskyBatch<T> batch) {
  constexpr TeamShape kShape = Tuned::kShape;
  constexpr int kSide = kShape.side;
  constexpr int kSpan = kShape.span;
  constexpr int kTeams = kShape.teams();
  constexpr int kThreads = kShape.block_threads;
  constexpr bool kStaged = kShape.access == Access::kThroughTile;
  constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  static_assert(kShape.threads() <= kWarpSize || kTeams == 1, "wide teams use block barriers");

  const int order = kSide == 1 ? kSpan : batch.order;
  const int team = kTeams == 1 ? 0 : threadIdx.x / kShape.threads();
  const int member = threadIdx.x % kShape.threads();
  const int64_t first = int64_t{blockIdx.x} * kTeams;
  const int matrices =
      kTeams == 1 ? 1 : static_cast<int>(min(int64_t{kTeams}, batch.count - first));
  // A team past the batch's end still takes part in the barriers, but stores nothing to global
  // memory.
  const bool active = team < matrices;
  const int64_t index = first + (active ? team : 0);
  const bool solve = !kInvert && batch.solve;
  const bool b_staged = kStaged && solve && batch.b_tile_offset != 0;
  const int64_t b_size = order * batch.width;
  const Addressing at{order, batch.upper, batch.packed};
  T* const a_tile = TileStart<T>(0, kStaged ? first * batch.size : 0);
  T* const b_tile = TileStart<T>(batch.b_tile_offset, first * b_size);
  T* const slot = a_tile + team * batch.a_tile.pitch;

  Fragment<T, kSide, kSpan> a{SeatOf<kSide>(member), order};
  if constexpr (kStaged) {
    StartLoadingTile<kThreads>(a_tile, batch.a_tile, batch.a + first * batch.size,
                               matrices * batch.size);
    if (b_staged) {
      StartLoadingTile<kThreads>(b_tile, batch.b_tile, batch.b + first * b_size, matrices * b_size);
    }
    AwaitTiles();
    a.Load(slot, at);
    if (kSide > 1) __syncthreads();  // The exchange overwrites the tile.
  } else {
    a.Load(batch.a + index * batch.size, at);
  }

  Exchange<T, kSide, kSpan, kTeams> exchange(team);
  solve&& batch.factored ? AdoptFactor(a, exchange) : Sweep<kInvert>(a, exchange);

  const int info = Judge<T, kSide, kSpan>(exchange, order, member % kSide);
  const bool reports = active && member == 0 && blockIdx.y == 0;
  if (reports) batch.info[index] = info;
  if (batch.log_determinant != nullptr && member < kWarpSize) {
    const T logarithm = LogDeterminant<T, kSide, kSpan>(exchange, order, member % kSide);
    if (reports) batch.log_determinant[index] = info == 0 ? logarithm : kNan;
  }

  // The Cholesky factor is L * sqrt(D). A scale of NaN wipes out a matrix that failed.
  const bool factor = !kInvert && !solve;
  if (factor) a.SetDiagonal(1);
  T scales[kSpan];
#pragma unroll
  for (int c = 0; c < kSpan; ++c) {
    scales[c] = info != 0 ? kNan : (kInvert ? -1 : 1);
    if (factor) scales[c] *= sqrt(exchange.Pivot(min(a.Column(c), order - 1)));
  }
  a.ScaleColumns(scales);
  if (kSide > 1 && (kStaged || solve)) __syncthreads();  // The tile overwrites the exchange.

  if (solve) {
    a.Store(slot, {order, false, true});
    exchange.Synchronize();
    T* const b_slot = b_tile + team * batch.b_tile.pitch;
    const int64_t column = blockIdx.y * batch.block_width;
    Substitute<T, kSide, kSpan>(slot, order, b_staged ? b_slot : batch.b + index * b_size + column,
                                b_staged ? b_slot : batch.result + index * b_size + column,
                                batch.width,
                                active ? min(batch.block_width, batch.width - column) : 0, member);
    if (!b_staged) return;
    __syncthreads();
    StoreTile<kThreads>(b_tile, batch.b_tile, batch.result + first * b_size, matrices * b_size);
    return;
  }

  if (kStaged || active) {
    T* const result = kStaged ? slot : batch.result + index * batch.size;
    a.Store(result, at);
    if (!batch.packed) {
      const T blank = info == 0 ? 0 : kNan;
      a.template ForEachEntry<false>(
          result, {order, !batch.upper, false},
          [&](int r, int c, T& to) { to = kInvert ? a.entries[r][c] : blank; });
    }
  }
  if constexpr (kStaged) {
    __syncthreads();
    StoreTile<kThreads>(a_tile, batch.a_tile, batch.result + first * batch.size,
                        matrices * batch.size);
  }
}

template <typename T, typename Tuned, bool kInvert>
absl::Status LaunchShape(const CholeskyOperands& operands, Stream& stream) {
  constexpr TeamShape kShape = Tuned::kShape;
  const CholeskyBatch<T> batch = DescribeBatch<T>(operands, kShape);
  const dim3 blocks(CeilDiv(batch.count, kShape.teams()),
                    std::max<int64_t>(1, CeilDiv(batch.width, batch.block_width)));
  return LaunchWithTiles(CholeskyKernel<T, Tuned, kInvert>, batch, blocks, kShape.block_threads,
                         batch.shared_bytes, stream);
}

// A shape as a type, because nvcc cannot launch a kernel with a struct as a template argument.
template <typename T, int kOrder, bool kInvert>
struct TunedFor {
  static constexpr TeamShape kShape = TeamShapeFor(kOrder, sizeof(T), kInvert);
};

// Walks up the shapes, from that of kOrder to the first that serves the operands.
template <typename T, bool kInvert, int kOrder = 1>
absl::Status LaunchFused(const CholeskyOperands& operands, Stream& stream) {
  constexpr TeamShape kShape = TeamShapeFor(kOrder, sizeof(T), kInvert);
  static_assert(kOrder > kShape.side * (kShape.span - 2), "IsWholeBlock counts on this");
  if constexpr (kShape.order() < MaxFusedOrder(sizeof(T), kInvert)) {
    if (operands.layout.order > kShape.order()) {
      return LaunchFused<T, kInvert, kShape.order() + 1>(operands, stream);
    }
  }
  return LaunchShape<T, TunedFor<T, kOrder, kInvert>, kInvert>(operands, stream);
}

}  // namespace sparsed::cuda
