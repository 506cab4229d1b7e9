#include "kernels/ops/bsr.h"

#include "kernels/blocksparse/kernels.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/assemble.h"
#include "kernels/runtime/check_array.h"
#include "kernels/runtime/dispatch.h"

namespace sparsed {
namespace {

absl::Status CheckType(DType dtype) {
  if (IsBlockType(dtype)) return absl::OkStatus();
  return Invalid("a block-sparse matrix holds f16, bf16 or f32, not {}", DTypeName(dtype));
}

absl::StatusOr<BsrPattern> PatternOf(int64_t rows, int64_t columns, int64_t block_size,
                                     CsrPattern blocks) {
  SPARSED_RETURN_IF_ERROR(CheckBsrShape(rows, columns, block_size, blocks.entries()));
  return BsrPattern{rows, columns, static_cast<int>(block_size), std::move(blocks)};
}

absl::StatusOr<Bsr> AllocateBsr(const BsrPattern& pattern, DType dtype, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray values, stream.Allocate(dtype, pattern.value_count()));
  return Bsr{pattern, std::move(values)};
}

absl::StatusOr<CsrPattern> BlocksWithEntries(const CsrPattern& pattern, int block_size,
                                             Stream& stream) {
  RawPattern raw{SparseFormat::kCoo, CeilDiv(pattern.rows, block_size),
                 CeilDiv(pattern.columns, block_size)};
  SPARSED_ASSIGN_OR_RETURN(raw.row_indices, stream.Allocate(DType::kI32, pattern.entries()));
  SPARSED_ASSIGN_OR_RETURN(raw.column_indices, stream.Allocate(DType::kI32, pattern.entries()));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(
      stream, BlocksOfEntries(pattern, block_size, raw.row_indices, raw.column_indices, stream)));
  SPARSED_ASSIGN_OR_RETURN(Assembly assembly, Assemble(raw, stream));
  return assembly.pattern;
}

}  // namespace

absl::Status CheckBsrShape(int64_t rows, int64_t columns, int64_t block_size, int64_t blocks) {
  if (!IsBlockSize(block_size)) {
    return Invalid("the block size is 8, 16, 32, 64 or 128, not {}", block_size);
  }
  if (rows < 0 || columns < 0 || rows > kMaxDimension || columns > kMaxDimension) {
    return Invalid("a block-sparse matrix has from 0 to {} rows and columns, not {} by {}",
                   kMaxDimension, rows, columns);
  }
  if (blocks < 0 || blocks > kMaxBlocks) {
    return Invalid("a block-sparse matrix has from 0 to {} blocks, not {}", kMaxBlocks, blocks);
  }
  return absl::OkStatus();
}

absl::StatusOr<BsrAssembly> AssembleBsr(const RawBsrPattern& raw, Stream& stream) {
  const int64_t size = raw.block_size;
  SPARSED_RETURN_IF_ERROR(CheckBsrShape(raw.rows, raw.columns, size, raw.column_indices.size()));
  absl::StatusOr<Assembly> blocks = Assemble({.rows = CeilDiv(raw.rows, size),
                                              .columns = CeilDiv(raw.columns, size),
                                              .offsets = raw.offsets,
                                              .column_indices = raw.column_indices},
                                             stream);
  if (absl::IsInvalidArgument(blocks.status())) {
    return WithContext(blocks.status(), fmt::format("counting in blocks of {}", size));
  }
  SPARSED_RETURN_IF_ERROR(blocks.status());
  return BsrAssembly{{raw.rows, raw.columns, static_cast<int>(size), blocks->pattern}, blocks->map};
}

absl::StatusOr<DeviceArray> MapBlockValues(const BsrPattern& pattern, const EntryMap& map,
                                           const DeviceArray& raw_values, Stream& stream) {
  const DType dtype = raw_values.dtype();
  SPARSED_RETURN_IF_ERROR(CheckType(dtype));
  const int64_t blocks = map.identity() ? pattern.block_count() : map.order.size();
  SPARSED_RETURN_IF_ERROR(
      CheckArray("values", raw_values, dtype, blocks * pattern.block_size * pattern.block_size));
  if (map.identity() && !pattern.padded()) return raw_values;
  SPARSED_ASSIGN_OR_RETURN(const Bsr matrix, AllocateBsr(pattern, dtype, stream));
  SPARSED_RETURN_IF_ERROR(
      SPARSED_DISPATCH(stream, MapBlocks(map, raw_values, /*transpose=*/false, matrix, stream)));
  return matrix.values;
}

absl::StatusOr<Bsr> BsrFromDense(const DeviceArray& dense, int64_t rows, int64_t columns,
                                 int64_t block_size, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckBsrShape(rows, columns, block_size));
  SPARSED_RETURN_IF_ERROR(CheckType(dense.dtype()));
  SPARSED_RETURN_IF_ERROR(CheckArray("the dense matrix", dense, dense.dtype(), rows * columns));
  SPARSED_ASSIGN_OR_RETURN(
      CsrPattern blocks,
      SPARSED_DISPATCH(stream, NonzeroBlocks(dense, rows, columns, block_size, stream)));
  SPARSED_ASSIGN_OR_RETURN(const BsrPattern pattern,
                           PatternOf(rows, columns, block_size, std::move(blocks)));
  SPARSED_ASSIGN_OR_RETURN(Bsr matrix, AllocateBsr(pattern, dense.dtype(), stream));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, CopyFromDense(dense, matrix, stream)));
  return matrix;
}

absl::StatusOr<Bsr> BsrFromCsr(const Csr& matrix, int64_t block_size, DType dtype, Stream& stream) {
  const CsrPattern& entries = matrix.pattern;
  SPARSED_RETURN_IF_ERROR(CheckBsrShape(entries.rows, entries.columns, block_size));
  SPARSED_RETURN_IF_ERROR(CheckType(dtype));
  SPARSED_ASSIGN_OR_RETURN(CsrPattern blocks, BlocksWithEntries(entries, block_size, stream));
  SPARSED_ASSIGN_OR_RETURN(const BsrPattern pattern,
                           PatternOf(entries.rows, entries.columns, block_size, std::move(blocks)));
  SPARSED_ASSIGN_OR_RETURN(Bsr result, AllocateBsr(pattern, dtype, stream));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, CopyEntries(matrix, result, stream)));
  return result;
}

absl::StatusOr<DeviceArray> BsrToDense(const Bsr& matrix, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(
      DeviceArray dense,
      stream.Allocate(matrix.values.dtype(), matrix.pattern.rows * matrix.pattern.columns));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, CopyToDense(matrix, dense, stream)));
  return dense;
}

absl::StatusOr<Bsr> Transpose(const Bsr& matrix, Stream& stream) {
  const BsrPattern& pattern = matrix.pattern;
  SPARSED_ASSIGN_OR_RETURN(const Assembly blocks, Transpose(pattern.blocks, stream));
  SPARSED_ASSIGN_OR_RETURN(
      Bsr result, AllocateBsr({pattern.columns, pattern.rows, pattern.block_size, blocks.pattern},
                              matrix.values.dtype(), stream));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(
      stream, MapBlocks(blocks.map, matrix.values, /*transpose=*/true, result, stream)));
  return result;
}

}  // namespace sparsed
