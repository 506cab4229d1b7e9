#include "kernels/solvers/linear_system.h"

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/cholesky.h"
#include "kernels/ops/sparse.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/solvers/cg/cuda/partition.h"
#include "kernels/solvers/cpu/residual.h"
#include "kernels/solvers/cuda/residual.h"
#include "kernels/solvers/kernels.h"

namespace sparsed {
namespace {

class CsrOperator final : public LinearOperator {
 public:
  CsrOperator(Csr a, std::shared_ptr<const SpmvPlan> plan)
      : a_(std::move(a)), plan_(std::move(plan)) {}

  int64_t rows() const override { return a_.pattern.rows; }
  int64_t bytes() const override { return a_.pattern.bytes() + a_.values.bytes(); }

  absl::StatusOr<DeviceArray> Apply(const DeviceArray& x, const DeviceArray& result, int width,
                                    Stream& stream) const override {
    if (width == 1) return plan_->MultiplyAndDot(a_.values, x, result, stream);
    SPARSED_RETURN_IF_ERROR(plan_->Multiply({a_.values, x, result, result, 1, 0, width}, stream));
    return DeviceArray();
  }

  absl::Status Residual(const DeviceArray& b, const DeviceArray& x, const ColumnRange& columns,
                        const DeviceArray& result, Stream& stream) const override {
    return SPARSED_DISPATCH(stream, Residual(a_, b, x, columns, result, stream));
  }

 private:
  const Csr a_;
  const std::shared_ptr<const SpmvPlan> plan_;
};

absl::Status CheckSquare(const CsrPattern& pattern) {
  if (pattern.rows == pattern.columns) return absl::OkStatus();
  return Invalid("the matrix is {}x{}, not square", pattern.rows, pattern.columns);
}

absl::Status CheckBlockSize(int block_size) {
  if (block_size >= 0 && block_size <= Preconditioner::kLargestBlock) return absl::OkStatus();
  return Invalid("a preconditioner cannot have blocks of {}", block_size);
}

// Sets `inverses` and `failed_row`.
absl::Status InvertBlocks(const Csr& a, Preconditioner& result, Stream& stream) {
  const int size = result.block_size;
  CholeskyOperands job{CholeskyJob::kInverse, CeilDiv(a.pattern.rows, size), {size}};
  SPARSED_ASSIGN_OR_RETURN(job.a, DiagonalBlocks(a, size, stream));
  if (result.empty_row >= 0) {
    SPARSED_RETURN_IF_ERROR(
        SPARSED_DISPATCH(stream, FillEmptyRows(job.a, size, result.weights, stream)));
  }
  SPARSED_ASSIGN_OR_RETURN(job.result, stream.Allocate(job.a.dtype(), job.a.size()));
  SPARSED_ASSIGN_OR_RETURN(job.info, stream.Allocate(DType::kI32, job.count));
  SPARSED_RETURN_IF_ERROR(Cholesky(job, stream));
  SPARSED_ASSIGN_OR_RETURN(const CholeskyFailures failures, CountFailures(job.info, stream));
  result.inverses = job.result;
  if (failures.count > 0) result.failed_row = failures.first * size;
  return absl::OkStatus();
}

}  // namespace

std::shared_ptr<const LinearOperator> OperatorOf(Csr a, std::shared_ptr<const SpmvPlan> plan) {
  return std::make_shared<CsrOperator>(std::move(a), std::move(plan));
}

absl::StatusOr<std::optional<Asymmetry>> FindAsymmetry(const Csr& a, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckSquare(a.pattern));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray result, stream.AllocateScratch(sizeof(Asymmetry)));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, FindAsymmetry(a, result, stream)));
  Asymmetry found;
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&found, result.data(), sizeof(found)));
  return found.row == found.column ? std::nullopt : std::optional(found);
}

absl::StatusOr<Preconditioner> InvertDiagonalBlocks(const Csr& a, int block_size, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckSquare(a.pattern));
  SPARSED_RETURN_IF_ERROR(CheckBlockSize(block_size));
  const int64_t rows = a.pattern.rows;
  if (rows == 0) return Preconditioner();
  Preconditioner result{block_size};
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray weights, stream.Allocate(a.values.dtype(), rows));
  SPARSED_ASSIGN_OR_RETURN(const DiagonalSummary first,
                           SPARSED_DISPATCH(stream, WeighRows(a, weights, stream)));
  if (first.empty < rows) result.empty_row = first.empty;
  if (block_size == 1) {
    result.inverses = weights;
    if (first.not_positive < rows) result.failed_row = first.not_positive;
    return result;
  }
  if (first.unlike_first < rows || first.empty < rows) result.weights = weights;
  if (block_size > 1) SPARSED_RETURN_IF_ERROR(InvertBlocks(a, result, stream));
  return result;
}

absl::StatusOr<OnChipPlan> PlanOnChip(const CsrPattern& pattern, [[maybe_unused]] DType dtype,
                                      int block_size, [[maybe_unused]] Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckSquare(pattern));
  SPARSED_RETURN_IF_ERROR(CheckBlockSize(block_size));
#ifdef SPARSED_WITH_CUDA
  if (stream.device().backend() == Backend::kCuda) {
    return cuda::PlanOnChip(pattern, dtype, block_size, stream);
  }
#endif
  return OnChipPlan();
}

}  // namespace sparsed
