#include "kernels/ops/sparse.h"

#include <algorithm>

#include "kernels/core/status.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/sparse/kernels.h"

namespace sparsed {

absl::StatusOr<Csr> Add(double alpha, const Csr& a, double beta, const Csr& b, Stream& stream) {
  return SPARSED_DISPATCH(stream, Add(alpha, a, beta, b, stream));
}

absl::StatusOr<Csr> Select(const Csr& a, const Selection& selection, Stream& stream) {
  return SPARSED_DISPATCH(stream, Select(a, selection, stream));
}

absl::StatusOr<int64_t> FindDifferentRow(const CsrPattern& a, const CsrPattern& b, Stream& stream) {
  return SPARSED_DISPATCH(stream, FindDifferentRow(a, b, stream));
}

absl::StatusOr<DeviceArray> DiagonalBlocks(const Csr& a, int64_t block_size, Stream& stream) {
  const int64_t blocks = CeilDiv(std::min(a.pattern.rows, a.pattern.columns), block_size);
  SPARSED_ASSIGN_OR_RETURN(const int64_t count,
                           CheckedElementCount({blocks, block_size, block_size}));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(a.values.dtype(), count));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, DiagonalBlocks(a, block_size, result, stream)));
  return result;
}

absl::StatusOr<DeviceArray> CountEntries(const BsrPattern& a, int64_t rows, int64_t columns,
                                         Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(DType::kF64, rows * columns));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, CountEntries(a, rows, columns, result, stream)));
  return result;
}

}  // namespace sparsed
