#include "kernels/sparse/build.h"

#include "kernels/primitives/ordered_key.h"
#include "kernels/sparse/new_matrix.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

absl::Status AddLengths(const PlacedBlock& block, int64_t* counts, Stream& stream) {
  const PatternView a(block.matrix.pattern);
  int64_t* own = counts + block.row;
  return ForEach(a.rows, stream, SPARSED_LAMBDA(int64_t row) { own[row] += a.Length(row); });
}

// Writes each row of the block from its place in `next` on.
absl::Status CopyBlock(const PlacedBlock& block, const int64_t* next, const Csr& whole,
                       Stream& stream) {
  const PatternView a(block.matrix.pattern);
  const EntryCopier copy(block.matrix, whole);
  const int64_t* own = next + block.row;
  const int64_t first_column = block.column;
  return ForEachEntryBalanced(
      a, stream, SPARSED_LAMBDA(int64_t row, int64_t entry) {
        copy(entry, own[row] + entry - a.Offset(row), first_column + a.indices[entry]);
      });
}

template <typename Word>
absl::Status WriteDense(const Bsr& matrix, Word* result, Stream& stream) {
  const PatternView a(matrix.pattern.blocks);
  const Word* values = matrix.values.data<Word>();
  const int64_t size = std::max(matrix.pattern.block_size, 1);
  const int64_t rows = matrix.pattern.rows;
  const int64_t columns = matrix.pattern.columns;
  DeviceArray table;
  SPARSED_ASSIGN_OR_RETURN(const RowFinder<PatternView> row_of, FindRows(a, table, stream));
  return ForEach(
      matrix.values.size(), stream, SPARSED_LAMBDA(int64_t at) {
        const int64_t block = at / (size * size);
        const int64_t row = row_of(block) * size + at / size % size;
        const int64_t column = a.indices[block] * size + at % size;
        if (row < rows && column < columns) result[row * columns + column] = values[at];
      });
}

}  // namespace

absl::StatusOr<Csr> JoinBlocks(std::span<const PlacedBlock> blocks, int64_t rows, int64_t columns,
                               Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory, stream.Allocate(DType::kI64, rows + 1));
  SPARSED_RETURN_IF_ERROR(stream.Zero(memory.data(), memory.bytes()));
  int64_t* next = memory.data<int64_t>();
  int64_t entries = 0;
  for (const PlacedBlock& block : blocks) {
    SPARSED_RETURN_IF_ERROR(AddLengths(block, next, stream));
    entries += block.matrix.pattern.entries();
  }
  SPARSED_RETURN_IF_ERROR(ExclusiveSum(next, rows + 1, stream));
  const auto offset_of = SPARSED_LAMBDA(int64_t row)->int64_t { return next[row]; };
  SPARSED_ASSIGN_OR_RETURN(
      Csr whole,
      NewMatrix(rows, columns, entries, blocks[0].matrix.values.dtype(), stream, offset_of));
  for (const PlacedBlock& block : blocks) {
    if (block.matrix.values.empty()) continue;
    SPARSED_RETURN_IF_ERROR(CopyBlock(block, next, whole, stream));
    SPARSED_RETURN_IF_ERROR(AddLengths(block, next, stream));
  }
  return whole;
}

absl::StatusOr<CsrPattern> BlockDiagonalPattern(int64_t count, int64_t rows, int64_t columns,
                                                Stream& stream) {
  CsrPattern pattern{count * rows, count * columns};
  const int64_t entries = pattern.rows * columns;
  SPARSED_ASSIGN_OR_RETURN(pattern.offsets,
                           stream.Allocate(IndexTypeFor(entries), pattern.rows + 1));
  SPARSED_ASSIGN_OR_RETURN(pattern.indices, stream.Allocate(DType::kI32, entries));
  const PatternView c(pattern);
  SPARSED_RETURN_IF_ERROR(ForEach(
      std::max(entries, c.rows + 1), stream, SPARSED_LAMBDA(int64_t i) {
        if (i <= c.rows) c.SetOffset(i, i * columns);
        if (i >= entries) return;
        c.indices[i] = static_cast<int32_t>(i / (rows * columns) * columns + i % columns);
      }));
  return pattern;
}

absl::StatusOr<DeviceArray> ToDense(const Bsr& a, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result,
                           stream.Allocate(a.values.dtype(), a.pattern.rows * a.pattern.columns));
  SPARSED_RETURN_IF_ERROR(stream.Zero(result.data(), result.bytes()));
  const absl::Status status = VisitFloatingPoint(result.dtype(), [&]<typename T>(T) {
    return WriteDense(a, result.data<WordOf<T>>(), stream);
  });
  SPARSED_RETURN_IF_ERROR(status);
  return result;
}

}  // namespace sparsed::SPARSED_BACKEND
