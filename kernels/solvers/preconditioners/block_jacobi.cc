#include "kernels/solvers/preconditioners/block_jacobi.h"

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/cholesky.h"
#include "kernels/ops/sparse.h"
#include "kernels/solvers/preconditioners/kernels.h"

namespace sparsed {
namespace {

absl::Status CheckBlocks(const Csr& a, int block_size) {
  if (block_size >= 1 && block_size <= BlockJacobi::kMaxBlockSize) return CheckSquare(a.pattern);
  return Invalid("a preconditioner cannot have blocks of {}", block_size);
}

}  // namespace

absl::StatusOr<BlockJacobi> BlockJacobi::Invert(const Csr& a, const RowWeights& weights,
                                                int block_size, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckBlocks(a, block_size));
  const int64_t rows = a.pattern.rows;
  if (block_size == 1) return BlockJacobi(rows, 1, weights.weights, weights.negative_row);

  CholeskyOperands job{CholeskyJob::kInverse, CeilDiv(rows, block_size), {block_size}};
  SPARSED_ASSIGN_OR_RETURN(job.a, DiagonalBlocks(a, block_size, stream));
  if (weights.empty_row >= 0) {
    SPARSED_RETURN_IF_ERROR(
        SPARSED_DISPATCH(stream, FillEmptyRows(job.a, block_size, weights.weights, stream)));
  }
  SPARSED_ASSIGN_OR_RETURN(job.result, stream.Allocate(job.a.dtype(), job.a.size()));
  SPARSED_ASSIGN_OR_RETURN(job.info, stream.Allocate(DType::kI32, job.count));
  SPARSED_RETURN_IF_ERROR(Cholesky(job, stream));
  SPARSED_ASSIGN_OR_RETURN(const CholeskyFailures failures, CountFailures(job.info, stream));
  return BlockJacobi(rows, block_size, job.result,
                     failures.count == 0 ? -1 : failures.first * block_size);
}

absl::StatusOr<BlockJacobi> BlockJacobi::InvertAny(const Csr& a,
                                                   const DeviceArray& inverse_diagonal,
                                                   int block_size, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckBlocks(a, block_size));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray blocks, DiagonalBlocks(a, block_size, stream));
  SPARSED_RETURN_IF_ERROR(
      SPARSED_DISPATCH(stream, InvertBlocks(blocks, block_size, inverse_diagonal, stream)));
  SPARSED_RETURN_IF_ERROR(stream.Synchronize());
  return BlockJacobi(a.pattern.rows, block_size, blocks, -1);
}

absl::StatusOr<DeviceArray> BlockJacobi::Apply(const DeviceArray& x, const DeviceArray& result,
                                               int width, Stream& stream) const {
  SPARSED_RETURN_IF_ERROR(
      SPARSED_DISPATCH(stream, ApplyBlockJacobi(*this, x, result, width, stream)));
  return DeviceArray();
}

}  // namespace sparsed
