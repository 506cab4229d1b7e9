// Cuts a sparse product into blocks of rows with a bounded number of products.
#include "kernels/primitives/balanced_rows.h"
#include "kernels/sparse/pattern_view.h"
#include "kernels/topk/kernels.h"

namespace sparsed::SPARSED_BACKEND {

absl::StatusOr<DeviceArray> CountProductsBefore(const CsrPattern& left, const CsrPattern& right,
                                                Stream& stream) {
  const PatternView a(left);
  const PatternView b(right);
  SPARSED_ASSIGN_OR_RETURN(DeviceArray counts, stream.Allocate(DType::kI64, a.rows + 1));
  int64_t* count = counts.data<int64_t>();
  SPARSED_RETURN_IF_ERROR(stream.Zero(count + a.rows, sizeof(int64_t)));
  SPARSED_RETURN_IF_ERROR(ReduceRowsBalanced<int64_t>(
      a, stream,
      SPARSED_LAMBDA(int64_t, int64_t entry)->int64_t { return b.Length(a.indices[entry]); },
      Plus(), SPARSED_LAMBDA(int64_t row, int64_t products) { count[row] = products; }));
  SPARSED_RETURN_IF_ERROR(ExclusiveSum(count, a.rows + 1, stream));
  return counts;
}

absl::StatusOr<RowBlock> FindRowBlock(const CsrPattern& left, const DeviceArray& products_before,
                                      int64_t first, int64_t max_rows, int64_t max_products,
                                      Stream& stream) {
  const PatternView a(left);
  const int64_t* before = products_before.data<int64_t>() + first;
  const int64_t most = std::clamp<int64_t>(max_rows, 1, a.rows - first);
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory, stream.AllocateScratch(sizeof(RowBlock)));
  RowBlock* found = memory.data<RowBlock>();
  SPARSED_RETURN_IF_ERROR(ForEach(
      1, stream, SPARSED_LAMBDA(int64_t) {
        const auto fits = [&](int64_t i) { return before[i + 2] - before[0] <= max_products; };
        const int64_t rows = 1 + PartitionPoint(most - 1, fits);
        *found = {rows, a.Offset(first + rows) - a.Offset(first), 0, before[rows] - before[0]};
      }));
  const auto length_of = SPARSED_LAMBDA(int64_t i)->double {
    return i < found->rows ? static_cast<double>(a.Length(first + i)) : 0;
  };
  SPARSED_RETURN_IF_ERROR(FoldAll(
      most, stream, length_of, Larger(),
      SPARSED_LAMBDA(double longest) { found->longest = static_cast<int64_t>(longest); }));
  RowBlock block;
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&block, found, sizeof(block)));
  return block;
}

}  // namespace sparsed::SPARSED_BACKEND
