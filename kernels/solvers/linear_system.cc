#include "kernels/solvers/linear_system.h"

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/solvers/cpu/residual.h"
#include "kernels/solvers/cuda/residual.h"
#include "kernels/solvers/kernels.h"

namespace sparsed {
namespace {

class CsrOperator final : public SystemMatrix {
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

}  // namespace

absl::Status CheckSquare(const CsrPattern& pattern) {
  if (pattern.rows == pattern.columns) return absl::OkStatus();
  return Invalid("the matrix is {}x{}, not square", pattern.rows, pattern.columns);
}

std::shared_ptr<const SystemMatrix> OperatorOf(Csr a, std::shared_ptr<const SpmvPlan> plan) {
  return std::make_shared<CsrOperator>(std::move(a), std::move(plan));
}

absl::StatusOr<std::optional<Asymmetry>> FindAsymmetry(const Csr& a, Stream& stream,
                                                       const DeviceArray& kinds) {
  SPARSED_RETURN_IF_ERROR(CheckSquare(a.pattern));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray result, stream.AllocateScratch(sizeof(Asymmetry)));
  SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, FindAsymmetry(a, kinds, result, stream)));
  Asymmetry found;
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&found, result.data(), sizeof(found)));
  return found.row == found.column ? std::nullopt : std::optional(found);
}

absl::StatusOr<RowWeights> WeighRows(const Csr& a, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckSquare(a.pattern));
  const int64_t rows = a.pattern.rows;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray weights, stream.Allocate(a.values.dtype(), rows));
  SPARSED_ASSIGN_OR_RETURN(const DiagonalSummary found,
                           SPARSED_DISPATCH(stream, WeighRows(a, weights, stream)));
  return RowWeights{.weights = weights,
                    .uniform = found.unlike_first == rows && found.empty == rows,
                    .first = found.first,
                    .negative_row = found.not_positive < rows ? found.not_positive : -1,
                    .empty_row = found.empty < rows ? found.empty : -1,
                    .largest_sum = found.largest_sum,
                    .smallest_margin = found.smallest_margin};
}

}  // namespace sparsed
