#include "server/ops/solve/facts.h"

#include <cmath>

#include "kernels/ops/dense.h"

namespace sparsed {

absl::StatusOr<std::shared_ptr<const MatrixFacts>> FactsOf(const Matrix& a, StepContext& step) {
  const auto find = [&]() -> absl::StatusOr<MatrixFacts> {
    MatrixFacts facts{.entries = a.values().size()};
    SPARSED_ASSIGN_OR_RETURN(facts.asymmetry, FindAsymmetry(a.csr(), step.stream));
    SPARSED_ASSIGN_OR_RETURN(facts.weights, WeighRows(a.csr(), step.stream));
    facts.plain = facts.symmetric() && facts.weights.negative_row < 0;
    facts.margin = facts.weights.smallest_margin;
    if (facts.plain) return facts;
    SPARSED_ASSIGN_OR_RETURN(const auto rows, RowFactsOf(a, step));
    facts.margin = std::max(facts.margin, rows->column_margin);
    facts.sign = rows->sign;
    facts.identity_rows = rows->identity_rows;
    facts.constraint_rows = rows->constraint_rows;
    if (facts.symmetric() || rows->identity_rows == 0) return facts;
    facts.asymmetric_identity_rows = true;
    SPARSED_ASSIGN_OR_RETURN(facts.asymmetry, FindAsymmetry(a.csr(), step.stream, rows->kinds));
    return facts;
  };
  return a.analyses().Get<MatrixFacts>(0, step.claims, [&] { return Shared(find()); });
}

absl::StatusOr<std::shared_ptr<const RowFacts>> RowFactsOf(const Matrix& a, StepContext& step) {
  const auto find = [&]() -> absl::StatusOr<RowFacts> {
    SPARSED_ASSIGN_OR_RETURN(const RowStructure rows, ClassifyRows(a.csr(), step.stream));
    SPARSED_ASSIGN_OR_RETURN(const bool finite, IsFinite(a.values(), step.stream));
    return RowFacts{rows, finite};
  };
  return a.analyses().Get<RowFacts>(0, step.claims, [&] { return Shared(find()); });
}

absl::StatusOr<bool> IsFinite(const DeviceArray& array, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray size, Reduce(Reduction::kLargest, array, {}, stream));
  SPARSED_ASSIGN_OR_RETURN(size, Cast(size, DType::kF64, stream));
  double largest = 0;
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&largest, size.data(), sizeof(largest)));
  return std::isfinite(largest);
}

}  // namespace sparsed
