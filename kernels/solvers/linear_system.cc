#include "kernels/solvers/linear_system.h"

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "kernels/ops/sparse.h"
#include "kernels/runtime/dispatch.h"
#include "kernels/solvers/cpu/residual.h"
#include "kernels/solvers/cuda/residual.h"
#include "kernels/solvers/kernels.h"

namespace sparsed {
namespace {

class MatrixOperator final : public SystemMatrix {
 public:
  MatrixOperator(Shard a, std::shared_ptr<const SpmvPlan> plan)
      : a_(std::move(a)), plan_(std::move(plan)) {}

  int64_t rows() const override { return a_.own.pattern.rows; }
  int64_t bytes() const override { return a_.own.pattern.bytes() + a_.values.bytes(); }

  absl::StatusOr<DeviceArray> Apply(const DeviceArray& x, const DeviceArray& result, int width,
                                    Stream& stream) const override {
    if (width == 1) return plan_->MultiplyAndDot(a_.values, x, result, stream);
    SPARSED_RETURN_IF_ERROR(plan_->Multiply({a_.values, x, result, result, 1, 0, width}, stream));
    return DeviceArray();
  }

  absl::Status Residual(const DeviceArray& b, const DeviceArray& x, const ColumnRange& columns,
                        const DeviceArray& result, Stream& stream) const override {
    if (a_.ranks() == nullptr) {
      return SPARSED_DISPATCH(stream, Residual(a_.own, b, x, columns, result, stream));
    }
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray wide, stream.Allocate(DType::kF64, result.size()));
    SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, WidenColumns(x, columns, wide, stream)));
    SPARSED_RETURN_IF_ERROR(SPARSED_DISPATCH(stream, WidenColumns(b, columns, result, stream)));
    return plan_->Multiply({a_.values, wide, result, result, -1, 1, columns.width}, stream);
  }

 private:
  const Shard a_;
  const std::shared_ptr<const SpmvPlan> plan_;
};

}  // namespace

absl::Status CheckSquare(const CsrPattern& pattern) {
  if (pattern.rows == pattern.columns) return absl::OkStatus();
  return Invalid("the matrix is {}x{}, not square", pattern.rows, pattern.columns);
}

std::shared_ptr<const SystemMatrix> OperatorOf(const Shard& a,
                                               std::shared_ptr<const SpmvPlan> plan) {
  return std::make_shared<MatrixOperator>(a, std::move(plan));
}

absl::StatusOr<std::optional<Asymmetry>> FindAsymmetry(const Shard& a, Stream& stream,
                                                       const DeviceArray& kinds) {
  SPARSED_RETURN_IF_ERROR(CheckSquare(a.own.pattern));
  SPARSED_ASSIGN_OR_RETURN(const Csr mirror, MirrorBorder(a, stream));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray diagonal, DiagonalBlocks(a.own, 1, stream));
  SPARSED_ASSIGN_OR_RETURN(diagonal, a.halo.Extend(diagonal, 1, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray result, stream.AllocateScratch(sizeof(Asymmetry)));
  SPARSED_RETURN_IF_ERROR(
      SPARSED_DISPATCH(stream, FindAsymmetry(a, mirror, diagonal, kinds, result, stream)));
  Asymmetry own;
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&own, result.data(), sizeof(own)));
  SPARSED_ASSIGN_OR_RETURN(const std::vector<Asymmetry> all, FromEveryRank(a.ranks(), own));
  for (const Asymmetry& found : all) {
    if (found.row != found.column) return found;
  }
  return std::nullopt;
}

absl::StatusOr<RowWeights> WeighRows(const Shard& a, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(CheckSquare(a.own.pattern));
  const int64_t rows = a.own.pattern.rows;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray weights, stream.Allocate(a.values.dtype(), rows));
  SPARSED_ASSIGN_OR_RETURN(DiagonalSummary own,
                           SPARSED_DISPATCH(stream, WeighRows(a, weights, stream)));
  for (int64_t* row : {&own.not_positive, &own.empty, &own.unlike_first}) {
    *row = *row < rows ? a.first_row() + *row : -1;
  }
  SPARSED_ASSIGN_OR_RETURN(const auto all, FromEveryRank(a.ranks(), own));
  RowWeights result{
      .weights = weights, .first = all[0].first, .largest_sum = 0, .smallest_margin = 1};
  for (const DiagonalSummary& found : all) {
    result.uniform &= found.unlike_first < 0 && found.empty < 0 && found.first == result.first;
    if (result.negative_row < 0) result.negative_row = found.not_positive;
    if (result.empty_row < 0) result.empty_row = found.empty;
    result.largest_sum = std::max(result.largest_sum, found.largest_sum);
    result.smallest_margin = std::min(result.smallest_margin, found.smallest_margin);
  }
  return result;
}

}  // namespace sparsed
