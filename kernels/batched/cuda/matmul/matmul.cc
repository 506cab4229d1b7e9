#include "kernels/batched/cuda/matmul/matmul.h"

#include <algorithm>

#include "kernels/batched/cuda/card.h"
#include "kernels/batched/cuda/matmul/launch.h"
#include "kernels/batched/cuda/matmul/tuning.h"
#include "kernels/core/status.h"

namespace sparsed::cuda {
namespace {

// `rows` and `columns` are those of op(matrix).
TiledOperand Describe(const DeviceArray& array, int rows, int columns, bool transpose, bool single,
                      int value_bytes) {
  constexpr int kBytesAcrossBanks = 128;
  const int size = rows * columns;
  const int stored_rows = transpose ? columns : rows;
  const int stored_columns = transpose ? rows : columns;
  // Rows that span all the banks would put a whole column into one, so those are padded one by one.
  const bool pad_rows = stored_columns * value_bytes % kBytesAcrossBanks == 0;
  const TileLayout tile(pad_rows ? stored_columns : size, value_bytes);
  const int row_pitch = pad_rows ? tile.pitch : stored_columns;
  return {
      .data = array.data(),
      .size = size,
      .stride = single ? 0 : size,
      .tile = tile,
      .matrix_step = single ? 0 : (pad_rows ? stored_rows * tile.pitch : tile.pitch),
      .row_step = transpose ? 1 : row_pitch,
      .column_step = transpose ? row_pitch : 1,
  };
}

absl::StatusOr<PatchKind> ChoosePatchKind(const MatmulOperands& operands, Stream& stream) {
  if (operands.result.dtype() == DType::kF32) {
    const bool whole_chunks = (operands.rows | operands.columns | operands.depth) % kPatchSide == 0;
    return whole_chunks ? PatchKind::kChunked : PatchKind::kScalar;
  }
  if (!IsWideProduct(operands)) return PatchKind::kScalar;
  // Where f64 is slow, the larger patches' work past the edges would cost more than they save.
  SPARSED_ASSIGN_OR_RETURN(const Card card, CardOf(stream));
  return card.fast_f64 ? PatchKind::kTensor : PatchKind::kScalar;
}

// Without a tile for the result, more blocks fit on a multiprocessor. That pays where neighbouring
// threads store whole sectors, and have no C to wait for.
bool StoresDirectly(const MatmulOperands& operands, PatchKind patch_kind) {
  if (operands.beta != 0 || !IsWideProduct(operands)) return false;
  if (patch_kind != PatchKind::kTensor) return operands.result.dtype() == DType::kF32;
  const bool in_chunks =
      operands.columns % 2 == 0 && !(operands.transpose_b && operands.depth % 2 != 0);
  return in_chunks && operands.rows * operands.columns > kMaxStagedTensorResult;
}

// Whole rounds of one patch a thread or warp, since a round that is nearly empty leaves most
// threads idle.
int MatricesPerBlock(const ProductBatch& batch, int value_bytes, int tile_bytes) {
  const int bytes = (batch.a.stride + batch.b.stride + batch.result.stride) * value_bytes;
  const int at_once = kMatmulThreads / (batch.patch_kind == PatchKind::kTensor ? 32 : 1);
  const int per_round = std::max(1, at_once / (batch.patch_rows * batch.patch_columns));
  const int rounds = tile_bytes / bytes / per_round;
  return rounds > 0 ? rounds * per_round : std::clamp(kMaxMatmulTileBytes / bytes, 1, per_round);
}

ProductBatch DescribeBatch(const MatmulOperands& operands, PatchKind patch_kind) {
  const int value_bytes = static_cast<int>(SizeOf(operands.result.dtype()));
  const int rows = static_cast<int>(operands.rows);
  const int columns = static_cast<int>(operands.columns);
  const int depth = static_cast<int>(operands.depth);
  const int patch_side = patch_kind == PatchKind::kTensor ? kTensorPatchSide : kPatchSide;
  const int patch_rows = static_cast<int>(CeilDiv(rows, patch_side));
  const int patch_columns = static_cast<int>(CeilDiv(columns, patch_side));
  ProductBatch batch{
      .a = Describe(operands.a, rows, depth, operands.transpose_a, operands.a_stride() == 0,
                    value_bytes),
      .b = Describe(operands.b, depth, columns, operands.transpose_b, operands.b_stride() == 0,
                    value_bytes),
      .c = Describe(operands.c, rows, columns, false, operands.c_stride() == 0, value_bytes),
      .result = Describe(operands.result, rows, columns, false, false, value_bytes),
      .count = operands.count,
      .alpha = operands.alpha,
      .beta = operands.beta,
      .rows = rows,
      .columns = columns,
      .depth = depth,
      .patch_kind = patch_kind,
      .stores_directly = StoresDirectly(operands, patch_kind),
      .patch_rows = patch_rows,
      .patch_columns = patch_columns,
      .by_patch_rows = Divisor(patch_rows),
      .by_patch_columns = Divisor(patch_columns),
  };
  batch.matrices_per_block = MatricesPerBlock(
      batch, value_bytes, IsWideProduct(operands) ? kMaxMatmulTileBytes : kMatmulTileBytes);

  const auto place = [&](TiledOperand& operand) {
    const int values = operand.stride == 0 ? operand.size : batch.matrices_per_block * operand.size;
    operand.block_stride = batch.matrices_per_block * operand.stride;
    operand.tile_offset = batch.shared_bytes;
    batch.shared_bytes += operand.tile.BytesFor(values * value_bytes);
  };
  place(batch.a);
  place(batch.b);
  place(batch.result);
  if (batch.stores_directly) batch.shared_bytes = batch.result.tile_offset;
  batch.c.block_stride = batch.result.block_stride;
  batch.c.tile_offset = batch.result.tile_offset;
  return batch;
}

}  // namespace

absl::Status Matmul(const MatmulOperands& operands, Stream& stream) {
  if (operands.depth == 0) return SpreadAddend(operands, operands.beta, stream);
  SPARSED_ASSIGN_OR_RETURN(const PatchKind patch_kind, ChoosePatchKind(operands, stream));
  return LaunchSmallProducts(DescribeBatch(operands, patch_kind), operands.result.dtype(), stream);
}

}  // namespace sparsed::cuda
