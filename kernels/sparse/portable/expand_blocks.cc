#include "kernels/sparse/expand_blocks.h"

#include "kernels/primitives/portable.h"

namespace sparsed::SPARSED_BACKEND {

absl::StatusOr<ExpandedBlocks> ExpandBlocks(const RawPattern& blocks, int64_t height, int64_t width,
                                            Stream& stream) {
  const int64_t block_rows = blocks.rows;
  const int64_t entries = blocks.entries() * height * width;
  ExpandedBlocks result{{.rows = block_rows * height, .columns = blocks.columns * width}};
  RawPattern& pattern = result.pattern;
  SPARSED_ASSIGN_OR_RETURN(pattern.offsets,
                           stream.Allocate(IndexTypeFor(entries), pattern.rows + 1));
  SPARSED_ASSIGN_OR_RETURN(pattern.column_indices, stream.Allocate(DType::kI32, entries));
  SPARSED_ASSIGN_OR_RETURN(result.sources, stream.Allocate(IndexTypeFor(entries), entries));
  const OffsetsView block_offsets(blocks.offsets);
  const OffsetsView block_columns(blocks.column_indices);
  const OffsetsView offsets(pattern.offsets);
  const OffsetsView sources(result.sources);
  int32_t* const columns = pattern.column_indices.data<int32_t>();

  SPARSED_RETURN_IF_ERROR(ForEach(
      pattern.rows + 1, stream, SPARSED_LAMBDA(int64_t row) {
        const int64_t first = block_offsets[row / height];
        const int64_t line = row % height;
        const int64_t length = line == 0 ? 0 : block_offsets[row / height + 1] - first;
        offsets.Set(row, (first * height + line * length) * width);
      }));
  // An item is one row of one block.
  SPARSED_RETURN_IF_ERROR(ForEach(
      blocks.entries() * height, stream, SPARSED_LAMBDA(int64_t item) {
        const int64_t block = item / height;
        const int64_t block_row = PartitionPoint(
            block_rows, [&](int64_t row) { return block_offsets[row + 1] <= block; });
        const int64_t entry = offsets[block_row * height + item % height] +
                              (block - block_offsets[block_row]) * width;
        for (int64_t j = 0; j < width; ++j) {
          columns[entry + j] = static_cast<int32_t>(block_columns[block] * width + j);
          sources.Set(entry + j, item * width + j);
        }
      }));
  return result;
}

absl::Status Compose(const DeviceArray& sources, const DeviceArray& order, Stream& stream) {
  const OffsetsView from(sources);
  const OffsetsView to(order);
  return ForEach(order.size(), stream, SPARSED_LAMBDA(int64_t i) { to.Set(i, from[to[i]]); });
}

}  // namespace sparsed::SPARSED_BACKEND
