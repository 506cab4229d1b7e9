#include "kernels/cuda/spmv/multiply.h"
#include "kernels/cuda/spmv/multiply_tile.cuh"

namespace sparsed::cuda {
namespace {

// Bounds the scratch of a product with many columns.
constexpr int64_t kBlocksPerLaunch = 1 << 22;

// Fills in how split rows are joined. A small product does it in its last block, through the
// stream's workspace. In a large one, that block would be too slow for all the others.
template <typename T>
absl::Status Launch(Product<T> product, bool splits_rows, Stream& stream) {
  constexpr int kThreads = kTileThreads<T>;
  DeviceArray scratch;
  if (splits_rows && 2 * product.blocks <= Workspace::kSlots) {
    Workspace* workspace = AsCuda(stream).workspace();
    product.ticket = &workspace->ticket;
    product.heads = reinterpret_cast<T*>(workspace->slots);
  } else if (splits_rows) {
    SPARSED_ASSIGN_OR_RETURN(scratch, stream.Allocate(DTypeOf<T>(), 2 * int64_t{product.blocks}));
    product.heads = scratch.data<T>();
  }
  if (splits_rows) product.tails = product.heads + product.blocks;

  MultiplyTile<<<product.blocks, kThreads, 0, Native(stream)>>>(product);
  if (!scratch.empty()) {
    JoinRowsKernel<kThreads>
        <<<CeilDiv(product.blocks, kThreads), kThreads, 0, Native(stream)>>>(product);
  }
  return Check(cudaGetLastError(), "MultiplyTile");
}

template <typename T>
absl::Status Multiply(const CsrPattern& pattern, const Tiling& tiling, const SpmvOperands& operands,
                      Stream& stream) {
  const int64_t step = std::max<int64_t>(1, kBlocksPerLaunch / tiling.count);
  for (int64_t first = 0; first < operands.width; first += step) {
    const int64_t columns = std::min(step, operands.width - first);
    const Product<T> product{
        .tiles = tiling.tiles.data<Tile>(),
        .row_ends = tiling.row_ends.data<uint16_t>(),
        .indices = pattern.indices.data<int32_t>(),
        .values = operands.values.data<T>(),
        .x = operands.x.data<T>() + first,
        .y = operands.y.data<T>() + first,
        .result = operands.result.data<T>() + first,
        .alpha = static_cast<T>(operands.alpha),
        .beta = static_cast<T>(operands.beta),
        .stride = static_cast<unsigned>(operands.width),
        .columns = static_cast<unsigned>(columns),
        .blocks = static_cast<unsigned>(columns * tiling.count),
    };
    SPARSED_RETURN_IF_ERROR(Launch(product, tiling.splits_rows, stream));
  }
  return absl::OkStatus();
}

}  // namespace

absl::Status MultiplyTiles(const CsrPattern& pattern, const Tiling& tiling,
                           const SpmvOperands& operands, Stream& stream) {
  return VisitReal(operands.result.dtype(),
                   [&]<typename T>(T) { return Multiply<T>(pattern, tiling, operands, stream); });
}

}  // namespace sparsed::cuda
