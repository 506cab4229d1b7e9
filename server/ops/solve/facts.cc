#include "server/ops/solve/facts.h"

#include <cmath>

#include "kernels/ops/dense.h"
#include "server/values/sharded_matrix.h"

namespace sparsed {

absl::StatusOr<std::shared_ptr<const MatrixFacts>> FactsOf(const Matrix& a, StepContext& step) {
  const auto find = [&]() -> absl::StatusOr<MatrixFacts> {
    const Shard shard = ShardOf(a);
    SPARSED_ASSIGN_OR_RETURN(const auto entries, FromEveryRank(shard.ranks(), shard.entries()));
    MatrixFacts facts{.entries = Partition::OfCounts(entries).total()};
    SPARSED_ASSIGN_OR_RETURN(facts.asymmetry, FindAsymmetry(shard, step.stream));
    SPARSED_ASSIGN_OR_RETURN(facts.weights, WeighRows(shard, step.stream));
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
    SPARSED_ASSIGN_OR_RETURN(facts.asymmetry, FindAsymmetry(shard, step.stream, rows->kinds));
    return facts;
  };
  return a.analyses().Get<MatrixFacts>(0, step.claims, [&] { return Shared(find()); });
}

absl::StatusOr<std::shared_ptr<const RowFacts>> RowFactsOf(const Matrix& a, StepContext& step) {
  const auto find = [&]() -> absl::StatusOr<RowFacts> {
    const Shard shard = ShardOf(a);
    SPARSED_ASSIGN_OR_RETURN(const RowStructure rows, ClassifyRows(shard, step.stream));
    SPARSED_ASSIGN_OR_RETURN(const bool finite, IsFinite(shard.values, shard.ranks(), step.stream));
    return RowFacts{rows, finite};
  };
  return a.analyses().Get<RowFacts>(0, step.claims, [&] { return Shared(find()); });
}

absl::StatusOr<bool> IsFinite(const DeviceArray& array, Ranks* ranks, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray size, Reduce(Reduction::kLargest, array, {}, stream));
  SPARSED_ASSIGN_OR_RETURN(size, Cast(size, DType::kF64, stream));
  double largest = 0;
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&largest, size.data(), sizeof(largest)));
  SPARSED_ASSIGN_OR_RETURN(const std::vector<double> all, FromEveryRank(ranks, largest));
  return std::ranges::all_of(all, [](double one) { return std::isfinite(one); });
}

}  // namespace sparsed
