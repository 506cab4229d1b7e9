#include "kernels/batched/cuda/cholesky/launch.h"

#include <algorithm>

namespace sparsed::cuda {

template <typename T>
CholeskyBatch<T> DescribeBatch(const CholeskyOperands& operands, const TeamShape& shape) {
  constexpr int kValueBytes = sizeof(T);
  const bool solve = operands.job == CholeskyJob::kSolve;
  CholeskyBatch<T> batch{
      .a = operands.a.data<T>(),
      .b = operands.b.data<T>(),
      .result = operands.result.data<T>(),
      .info = operands.info.data<int32_t>(),
      .log_determinant = operands.log_determinant.data<T>(),
      .count = operands.count,
      .width = solve ? operands.width : 0,
      .order = static_cast<int>(operands.layout.order),
      .size = static_cast<int>(operands.layout.size()),
      .solve = solve,
      .factored = operands.factored,
      .upper = operands.layout.triangle == Triangle::kUpper,
      .packed = operands.layout.packed,
  };
  const auto bytes_of = [&](const TileLayout& tile, int size) {
    return tile.BytesFor(shape.teams() * size * kValueBytes);
  };
  const bool staged = shape.access == Access::kThroughTile;
  const int factor_size = solve ? batch.order * (batch.order + 1) / 2 : 0;
  const int slot_size = staged ? batch.size : factor_size;
  batch.a_tile = TileLayout(slot_size, kValueBytes);
  batch.shared_bytes = std::max(bytes_of(batch.a_tile, slot_size),
                                RoundUpToChunk(ExchangeBytes(shape, kValueBytes)));

  const int64_t b_size = batch.order * batch.width;
  if (staged && b_size > 0 &&
      b_size <= (kMaxBytesWithRightHandSides - batch.shared_bytes) / kValueBytes / shape.teams()) {
    batch.b_tile = TileLayout(static_cast<int>(b_size), kValueBytes);
    batch.b_tile_offset = batch.shared_bytes;
    batch.shared_bytes += bytes_of(batch.b_tile, static_cast<int>(b_size));
  }
  // Many right-hand sides are shared among blocks, each of which factors the matrix for itself.
  constexpr int64_t kMaxRowsOfBlocks = 65535;
  const int64_t worthwhile = std::max<int64_t>(64, 8 * batch.order);
  batch.block_width = std::max(batch.b_tile_offset != 0 ? batch.width : worthwhile,
                               CeilDiv(batch.width, kMaxRowsOfBlocks));
  return batch;
}

template CholeskyBatch<float> DescribeBatch(const CholeskyOperands&, const TeamShape&);
template CholeskyBatch<double> DescribeBatch(const CholeskyOperands&, const TeamShape&);

}  // namespace sparsed::cuda
