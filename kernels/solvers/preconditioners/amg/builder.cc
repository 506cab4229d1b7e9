#include "kernels/solvers/preconditioners/amg/builder.h"

#include <algorithm>

#include "kernels/core/status.h"
#include "kernels/ops/assemble.h"
#include "kernels/ops/dense.h"
#include "kernels/ops/sparse.h"
#include "kernels/ops/spgemm.h"
#include "kernels/ops/spmv.h"
#include "kernels/solvers/preconditioners/amg/chebyshev.h"

namespace sparsed {
namespace {

absl::StatusOr<DeviceArray> Apply(Function function, std::initializer_list<DeviceArray> arrays,
                                  Stream& stream) {
  const DeviceArray& first = *arrays.begin();
  std::vector<MapOperand> operands;
  for (const DeviceArray& array : arrays) operands.push_back(Broadcast(array, {array.size()}));
  return Map(function, operands, first.dtype(), {first.size()}, stream);
}

struct LevelSummary {
  amg::RowBounds bounds{};
  int64_t rows = 0;
  int64_t entries = 0;
};

// Sets the level's scales, and sums up the rows of all ranks.
absl::StatusOr<LevelSummary> Scale(amg::LevelMatrix& level, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const amg::RowBounds bounds,
                           SPARSED_DISPATCH(stream, ScaleLevel(level, level.shard.halo, stream)));
  const LevelSummary own{bounds, level.rows(), level.a.pattern.entries()};
  SPARSED_ASSIGN_OR_RETURN(const auto parts, FromEveryRank(level.ranks(), own));
  LevelSummary all{.rows = level.all_rows()};
  for (const LevelSummary& part : parts) {
    if (part.rows == 0) continue;
    const double share = static_cast<double>(part.rows) / all.rows;
    all.bounds = {std::max(all.bounds.gershgorin, part.bounds.gershgorin),
                  all.bounds.constant_defect + share * part.bounds.constant_defect,
                  all.bounds.scaled_defect + share * part.bounds.scaled_defect};
    all.entries += part.entries;
  }
  return all;
}

}  // namespace

MultigridBuilder::MultigridBuilder(const Shard& a, std::shared_ptr<const SpmvPlan> plan,
                                   NearNullspace nullspace, std::shared_ptr<const Multigrid> reused,
                                   bool symmetric)
    : nullspace_(std::move(nullspace)),
      reused_(std::move(reused)),
      matrix_{.a = a.own,
              .plan = std::move(plan),
              .node_size = nullspace_.node_size,
              .is_finest = true,
              .symmetric = symmetric,
              .width = nullspace_.count} {
  if (a.ranks() == nullptr) return;
  matrix_.shard = a;
  next_ = &MultigridBuilder::JoinFinest;
}

absl::Status MultigridBuilder::Advance(Stream& stream) {
  // What earlier stages made may have come from another stream, and is last used on this one.
  const FreeOn free_on(stream);
  SPARSED_RETURN_IF_ERROR((this->*next_)(stream));
  return stream.Synchronize();
}

Multigrid MultigridBuilder::Take() { return {finest_scales_, std::move(levels_)}; }

absl::StatusOr<DeviceArray> MultigridBuilder::ForPlan(const DeviceArray& values,
                                                      Stream& stream) const {
  return ArrangeValues(matrix_.shard, values, EntryOrder::kExtended, stream);
}

absl::Status MultigridBuilder::JoinFinest(Stream& stream) {
  const Shard given = matrix_.shard;
  if (matrix_.symmetric && matrix_.node_size == 1) {
    SPARSED_ASSIGN_OR_RETURN(matrix_.a, JoinShard(given, EntryOrder::kExtended, stream));
  } else {  // The level needs a wider halo.
    SPARSED_ASSIGN_OR_RETURN(Csr own, JoinShard(given, EntryOrder::kStored, stream));
    SPARSED_RETURN_IF_ERROR(
        amg::Distribute(*given.ranks(), std::move(own), given.rows, matrix_, stream));
    SPARSED_ASSIGN_OR_RETURN(matrix_.plan, amg::PlanLevel(matrix_, stream));
  }
  return Measure(stream);
}

absl::Status MultigridBuilder::Measure(Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(matrix_.a.values, Cast(matrix_.a.values, DType::kF64, stream));
  SPARSED_ASSIGN_OR_RETURN(const LevelSummary summary, Scale(matrix_, stream));
  const amg::RowBounds& bounds = summary.bounds;
  if (matrix_.is_finest) {
    finest_scales_ = matrix_.scales.View(0, matrix_.rows());
    SPARSED_RETURN_IF_ERROR(StartCandidates(bounds, stream));
  } else {
    SPARSED_RETURN_IF_ERROR(FinishTransfer(stream));
  }
  const int64_t depth = std::ssize(levels_);
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray values, ForPlan(matrix_.scaled, stream));
  amg::Level& level =
      levels_.emplace_back(matrix_.rows(), matrix_.plan, values, summary.rows, summary.entries);
  next_ = nullptr;
  if (matrix_.ranks() == nullptr && level.rows <= amg::kMaxDenseRows) {
    SPARSED_ASSIGN_OR_RETURN(level.inverse,
                             SPARSED_DISPATCH(stream, InvertCoarsest(matrix_, stream)));
    return absl::OkStatus();
  }

  SPARSED_RETURN_IF_ERROR(Symmetrize(stream));
  amg::LevelMatrix probed = symmetric_part_;
  SPARSED_ASSIGN_OR_RETURN(probed.scaled,
                           matrix_.symmetric ? values : ForPlan(probed.scaled, stream));
  SPARSED_ASSIGN_OR_RETURN(const amg::Tridiagonal tridiagonal,
                           SPARSED_DISPATCH(stream, RunLanczos(probed, matrix_.ranks(), stream)));
  const amg::RitzValues ritz = amg::ExtremesOf(tridiagonal);
  spectral_radius_ =
      std::max(1.0, std::min(bounds.gershgorin, amg::kEigenvalueMargin * ritz.largest));
  if (depth == 0) condition_ = ritz.largest / ritz.smallest;
  if (matrix_.symmetric) {
    level.weights = amg::ChebyshevWeights(amg::SmootherDegree(depth), spectral_radius_);
  } else {
    spectral_radius_ = std::max(spectral_radius_, amg::kMinUnsymmetricRadius);
    for (const double step : amg::kUnsymmetricSteps) {
      level.weights.push_back(step / spectral_radius_);
    }
  }
  const bool last = reused_ != nullptr ? depth + 1 == std::ssize(reused_->levels())
                                       : depth + 1 == amg::kMaxLevels;
  if (!last) next_ = &MultigridBuilder::Coarsen;
  return absl::OkStatus();
}

absl::Status MultigridBuilder::Symmetrize(Stream& stream) {
  const CsrPattern& pattern = matrix_.a.pattern;
  symmetric_part_ = {
      .a = {pattern}, .plan = matrix_.plan, .scaled = matrix_.scaled, .shard = matrix_.shard};
  if (matrix_.symmetric) return absl::OkStatus();
  const auto take_mean_with = [&](const DeviceArray& scaled) -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray sum,
                             Apply(Function::kAdd, {matrix_.scaled, scaled}, stream));
    const MapOperand halve[] = {Broadcast(sum, {sum.size()}), {.number = 0.5}};
    SPARSED_ASSIGN_OR_RETURN(symmetric_part_.scaled,
                             Map(Function::kMultiply, halve, DType::kF32, {sum.size()}, stream));
    transpose_.pattern = pattern;
    return absl::OkStatus();
  };
  if (matrix_.ranks() != nullptr) {
    SPARSED_ASSIGN_OR_RETURN(transpose_.values,
                             amg::TransposeValues(matrix_, matrix_.a.values, stream));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray scaled,
                             amg::TransposeValues(matrix_, matrix_.scaled, stream));
    return take_mean_with(scaled);
  }
  SPARSED_ASSIGN_OR_RETURN(const Assembly mirror, Transpose(pattern, stream));
  transpose_.pattern = mirror.pattern;
  SPARSED_ASSIGN_OR_RETURN(transpose_.values, MapValues(mirror.map, matrix_.a.values, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray scaled, MapValues(mirror.map, matrix_.scaled, stream));
  SPARSED_ASSIGN_OR_RETURN(const int64_t row, FindDifferentRow(pattern, mirror.pattern, stream));
  if (row == pattern.rows) return take_mean_with(scaled);
  SPARSED_ASSIGN_OR_RETURN(
      const Csr mean, Add(0.5, {pattern, matrix_.scaled}, 0.5, {mirror.pattern, scaled}, stream));
  symmetric_part_ = {.a = {mean.pattern}, .scaled = mean.values};
  SPARSED_ASSIGN_OR_RETURN(symmetric_part_.plan,
                           PlanSpmv(mean.pattern, stream, {.form = SpmvForm::kCsr}));
  return absl::OkStatus();
}

absl::Status MultigridBuilder::StartCandidates(const amg::RowBounds& bounds, Stream& stream) {
  // Rows and columns that were scaled hide the constant vector behind the diagonal.
  const bool scaled = bounds.scaled_defect < bounds.constant_defect;
  const DeviceArray& given = !nullspace_.vectors.empty() ? nullspace_.vectors
                             : scaled                    ? finest_scales_
                                                         : DeviceArray();
  const MapOperand start =
      given.empty() ? MapOperand{.number = 1} : Broadcast(given, {given.size()});
  SPARSED_ASSIGN_OR_RETURN(matrix_.candidates, Map(Function::kCopy, {&start, 1}, DType::kF64,
                                                   {matrix_.rows() * matrix_.width}, stream));
  return absl::OkStatus();
}

// Smoothing A B = 0 fits the candidates to the boundary, and to what the guess got wrong.
absl::Status MultigridBuilder::ImproveCandidates(Stream& stream) {
  const DeviceArray& candidates = matrix_.candidates;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray product,
                           stream.Allocate(DType::kF64, candidates.size()));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray values, ForPlan(matrix_.a.values, stream));
  for (const double weight : amg::ChebyshevWeights(amg::kCandidateDegree, spectral_radius_)) {
    SPARSED_RETURN_IF_ERROR(matrix_.plan->Multiply(
        {values, candidates, product, product, 1, 0, matrix_.width}, stream));
    SPARSED_RETURN_IF_ERROR(
        SPARSED_DISPATCH(stream, RelaxCandidates(matrix_, product, weight, stream)));
  }
  return absl::OkStatus();
}

absl::StatusOr<amg::Couplings> MultigridBuilder::FindCouplings(Stream& stream) const {
  amg::Couplings couplings{{symmetric_part_.a.pattern, symmetric_part_.scaled}};
  SPARSED_ASSIGN_OR_RETURN(couplings.halo,
                           matrix_.shard.halo.Regrouped(matrix_.node_size, 1, stream));
  if (matrix_.node_size == 1 && matrix_.width == 1) {
    SPARSED_ASSIGN_OR_RETURN(
        couplings.heights, Apply(Function::kDivide, {matrix_.candidates, matrix_.scales}, stream));
    return couplings;
  }
  // The square of each block's Frobenius norm.
  Csr& graph = couplings.graph;
  SPARSED_ASSIGN_OR_RETURN(graph.values,
                           Apply(Function::kMultiply, {graph.values, graph.values}, stream));
  if (matrix_.node_size == 1) return couplings;
  for (const bool left : {true, false}) {
    SPARSED_ASSIGN_OR_RETURN(
        const Csr members,
        SPARSED_DISPATCH(stream, NodeMembership(left ? graph.pattern.rows : graph.pattern.columns,
                                                matrix_.node_size, left, stream)));
    SPARSED_ASSIGN_OR_RETURN(
        graph, left ? Spgemm(members, graph, stream) : Spgemm(graph, members, stream));
  }
  return couplings;
}

absl::Status MultigridBuilder::Coarsen(Stream& stream) {
  // Those of an unsymmetric matrix serve its transpose too, so neither may shape them.
  if (matrix_.symmetric) SPARSED_RETURN_IF_ERROR(ImproveCandidates(stream));
  SPARSED_ASSIGN_OR_RETURN(matrix_.candidates,
                           matrix_.shard.halo.Extend(matrix_.candidates, matrix_.width, stream));
  next_ = &MultigridBuilder::Interpolate;
  if (reused_ != nullptr) {
    levels_.back().coarsening = reused_->levels()[levels_.size() - 1].coarsening;
    return absl::OkStatus();
  }
  SPARSED_ASSIGN_OR_RETURN(const amg::Couplings couplings, FindCouplings(stream));
  const double threshold = couplings.heights.empty() ? amg::kStrongBlockShare : amg::kStrongShare;
  chosen_ = std::make_shared<amg::Coarsening>();
  amg::Aggregates& aggregates = chosen_->aggregates;
  SPARSED_ASSIGN_OR_RETURN(
      const DeviceArray roots,
      SPARSED_DISPATCH(stream, FindRoots(couplings, couplings.halo, threshold, stream)));
  SPARSED_ASSIGN_OR_RETURN(aggregates, amg::NumberAggregates(roots, couplings.graph.pattern.rows,
                                                             couplings.halo, stream));
  if (aggregates.all() == 0 ||
      aggregates.all() * matrix_.width > amg::kMaxCoarseShare * matrix_.all_rows()) {
    next_ = nullptr;
    return absl::OkStatus();
  }
  const int sources = amg::MaxSources(std::ssize(levels_) - 1, matrix_.node_size);
  SPARSED_ASSIGN_OR_RETURN(
      chosen_->prolongator,
      SPARSED_DISPATCH(stream, ChooseSources(matrix_, couplings, aggregates, sources, stream)));
  if (matrix_.ranks() != nullptr) {
    amg::CoarseMap& map = chosen_->map;
    SPARSED_ASSIGN_OR_RETURN(map.halo, aggregates.halo.Regrouped(1, matrix_.width, stream));
    SPARSED_ASSIGN_OR_RETURN(map.global_numbers, map.halo.GlobalNumbers(stream));
  }
  levels_.back().coarsening = chosen_;
  return absl::OkStatus();
}

absl::Status MultigridBuilder::Interpolate(Stream& stream) {
  if (chosen_ != nullptr) {
    SPARSED_ASSIGN_OR_RETURN(chosen_->restrictor, Transpose(chosen_->prolongator, stream));
  }
  const amg::Coarsening& coarsening = *levels_.back().coarsening;
  SPARSED_ASSIGN_OR_RETURN(
      coarse_candidates_,
      SPARSED_DISPATCH(stream, FactorCandidates(matrix_, coarsening.aggregates, coarsening.map.halo,
                                                coarsening.restrictor.pattern, stream)));
  symmetric_part_ = {};
  const double weight = matrix_.symmetric || matrix_.is_finest ? amg::kProlongatorWeight
                                                               : amg::kUnsymmetricCoarseWeight;
  const auto smooth_with = [&](Csr a) {
    amg::LevelMatrix level = matrix_;
    level.a = std::move(a);
    return SPARSED_DISPATCH(
        stream, SmoothProlongator(level, coarsening.aggregates, coarse_candidates_,
                                  coarsening.prolongator, weight / spectral_radius_, stream));
  };
  prolongator_.pattern = coarsening.prolongator;
  SPARSED_ASSIGN_OR_RETURN(prolongator_.values, smooth_with(matrix_.a));
  if (!matrix_.symmetric) {
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray values, smooth_with(std::exchange(transpose_, {})));
    SPARSED_ASSIGN_OR_RETURN(restrictor_.values,
                             MapValues(coarsening.restrictor.map, values, stream));
  }
  matrix_.candidates = {};
  next_ = &MultigridBuilder::MultiplyRight;
  return absl::OkStatus();
}

absl::Status MultigridBuilder::MultiplyRight(Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(
      const Csr p,
      amg::ExtendProlongator(matrix_, prolongator_, levels_.back().coarsening->map, stream));
  SPARSED_ASSIGN_OR_RETURN(product_, Spgemm(matrix_.a, p, stream));
  matrix_.a = {};
  next_ = &MultigridBuilder::MultiplyLeft;
  return absl::OkStatus();
}

absl::Status MultigridBuilder::MultiplyLeft(Stream& stream) {
  const amg::Coarsening& coarsening = *levels_.back().coarsening;
  Csr coarse{coarsening.coarse};
  {
    const Csr product = std::exchange(product_, {});
    Csr& r = restrictor_;
    r.pattern = coarsening.restrictor.pattern;
    SPARSED_ASSIGN_OR_RETURN(
        transposed_prolongator_,
        MapValues(coarsening.restrictor.map, std::exchange(prolongator_, {}).values, stream));
    if (matrix_.symmetric) r.values = transposed_prolongator_;
    if (chosen_ != nullptr || matrix_.ranks() != nullptr) {
      SPARSED_ASSIGN_OR_RETURN(coarse, Spgemm(r, product, stream));
    } else {
      SPARSED_ASSIGN_OR_RETURN(coarse.values,
                               SpgemmValues(r, product, coarse.pattern, Target::kProduct, stream));
    }
  }
  fine_scales_ = matrix_.scales;
  matrix_ = {.a = coarse,
             .node_size = matrix_.width,
             .symmetric = matrix_.symmetric,
             .width = matrix_.width};
  if (coarsening.map.halo.ranks() != nullptr) SPARSED_RETURN_IF_ERROR(ShareCoarse(coarse, stream));
  SPARSED_ASSIGN_OR_RETURN(
      matrix_.candidates,
      coarsening.map.Contract(std::exchange(coarse_candidates_, {}), matrix_.width, stream));
  if (chosen_ != nullptr) {
    chosen_->coarse = matrix_.ranks() == nullptr ? matrix_.a.pattern : matrix_.shard.own.pattern;
    SPARSED_ASSIGN_OR_RETURN(chosen_->prolongator_plan,
                             PlanSpmv(chosen_->prolongator, stream, amg::kPlanOptions));
    SPARSED_ASSIGN_OR_RETURN(chosen_->restrictor_plan,
                             PlanSpmv(chosen_->restrictor.pattern, stream, amg::kPlanOptions));
    SPARSED_ASSIGN_OR_RETURN(chosen_->coarse_plan, amg::PlanLevel(matrix_, stream));
  }
  matrix_.plan = coarsening.coarse_plan;
  next_ = &MultigridBuilder::Measure;
  return absl::OkStatus();
}

absl::Status MultigridBuilder::ShareCoarse(const Csr& terms, Stream& stream) {
  const amg::CoarseMap& map = levels_.back().coarsening->map;
  Ranks& ranks = *map.halo.ranks();
  SPARSED_ASSIGN_OR_RETURN(Csr own, amg::SumCoarseRows(terms, map, stream));
  if (chosen_ != nullptr) {
    SPARSED_ASSIGN_OR_RETURN(const Partition entries, ranks.PartitionOf(own.pattern.entries()));
    chosen_->map.replicated = entries.total() <= amg::kMaxReplicatedEntries;
  }
  if (!map.replicated) {
    return amg::Distribute(ranks, std::move(own), map.halo.items(), matrix_, stream);
  }
  SPARSED_ASSIGN_OR_RETURN(matrix_.a, ReplicateRows(ranks, own, map.halo.items(), stream));
  return absl::OkStatus();
}

absl::Status MultigridBuilder::FinishTransfer(Stream& stream) {
  amg::Level& above = levels_.back();
  SPARSED_ASSIGN_OR_RETURN(
      const DeviceArray coarse_scales,
      above.coarsening->map.Extend(matrix_.scales.View(0, matrix_.rows()), 1, stream));
  SPARSED_ASSIGN_OR_RETURN(
      above.transfer,
      SPARSED_DISPATCH(
          stream,
          ScaleTransfer(std::exchange(restrictor_, {}), std::exchange(transposed_prolongator_, {}),
                        above.coarsening->restrictor.map, fine_scales_, coarse_scales, stream)));
  return absl::OkStatus();
}

}  // namespace sparsed
