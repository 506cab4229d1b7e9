#include "kernels/cuda/cholesky/launch.h"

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
      .upper = operands.layout.triangle == Triangle::kUpper,
      .packed = operands.layout.packed,
  };
  const auto bytes_of = [&](const TileLayout& tile) {
    return RoundUpToChunk(shape.teams() * tile.pitch * kValueBytes);
  };
  if (shape.staged) {
    batch.a_tile = TileLayout(batch.size, kValueBytes);
  } else if (solve) {
    batch.a_tile = TileLayout(batch.order * (batch.order + 1) / 2, kValueBytes);
  }
  batch.shared_bytes =
      std::max(bytes_of(batch.a_tile), RoundUpToChunk(ExchangeBytes(shape, kValueBytes)));

  const int64_t b_size = batch.order * batch.width;
  if (shape.staged && b_size > 0 && b_size < kMostBytesWithRightHandSides) {
    const TileLayout tile(static_cast<int>(b_size), kValueBytes);
    if (batch.shared_bytes + bytes_of(tile) <= kMostBytesWithRightHandSides) {
      batch.b_tile = tile;
      batch.b_tile_offset = batch.shared_bytes;
      batch.shared_bytes += bytes_of(tile);
    }
  }
  return batch;
}

template CholeskyBatch<float> DescribeBatch(const CholeskyOperands&, const TeamShape&);
template CholeskyBatch<double> DescribeBatch(const CholeskyOperands&, const TeamShape&);

}  // namespace sparsed::cuda
