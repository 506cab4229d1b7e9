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

}  // namespace

MultigridBuilder::MultigridBuilder(Csr a, std::shared_ptr<const SpmvPlan> plan,
                                   NearNullspace nullspace, std::shared_ptr<const Multigrid> reused,
                                   bool symmetric)
    : nullspace_(std::move(nullspace)),
      reused_(std::move(reused)),
      matrix_{.a = std::move(a),
              .plan = std::move(plan),
              .node_size = nullspace_.node_size,
              .is_finest = true,
              .symmetric = symmetric,
              .width = nullspace_.count} {}

absl::Status MultigridBuilder::Advance(Stream& stream) {
  // What earlier stages made may have come from another stream, and is last used on this one.
  const FreeOn free_on(stream);
  SPARSED_RETURN_IF_ERROR((this->*next_)(stream));
  return stream.Synchronize();
}

Multigrid MultigridBuilder::Take() { return {finest_scales_, std::move(levels_)}; }

absl::Status MultigridBuilder::Measure(Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(matrix_.a.values, Cast(matrix_.a.values, DType::kF64, stream));
  SPARSED_ASSIGN_OR_RETURN(const amg::RowBounds bounds,
                           SPARSED_DISPATCH(stream, ScaleLevel(matrix_, stream)));
  if (matrix_.is_finest) {
    finest_scales_ = matrix_.scales;
    SPARSED_RETURN_IF_ERROR(StartCandidates(bounds, stream));
  } else {
    SPARSED_RETURN_IF_ERROR(FinishTransfer(stream));
  }
  const int64_t depth = std::ssize(levels_);
  amg::Level& level = levels_.emplace_back(matrix_.rows(), matrix_.plan, matrix_.scaled);
  next_ = nullptr;
  if (level.rows <= amg::kMaxDenseRows) {
    SPARSED_ASSIGN_OR_RETURN(level.inverse,
                             SPARSED_DISPATCH(stream, InvertCoarsest(matrix_, stream)));
    return absl::OkStatus();
  }

  SPARSED_RETURN_IF_ERROR(Symmetrize(stream));
  SPARSED_ASSIGN_OR_RETURN(const amg::Tridiagonal tridiagonal,
                           SPARSED_DISPATCH(stream, RunLanczos(symmetric_part_, stream)));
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
  symmetric_part_ = {.a = {pattern}, .plan = matrix_.plan, .scaled = matrix_.scaled};
  if (matrix_.symmetric) return absl::OkStatus();
  SPARSED_ASSIGN_OR_RETURN(const Assembly mirror, Transpose(pattern, stream));
  transpose_.pattern = mirror.pattern;
  SPARSED_ASSIGN_OR_RETURN(transpose_.values, MapValues(mirror.map, matrix_.a.values, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray scaled, MapValues(mirror.map, matrix_.scaled, stream));
  SPARSED_ASSIGN_OR_RETURN(const int64_t row, FindDifferentRow(pattern, mirror.pattern, stream));
  if (row == pattern.rows) {
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray sum,
                             Apply(Function::kAdd, {matrix_.scaled, scaled}, stream));
    const MapOperand halve[] = {Broadcast(sum, {sum.size()}), {.number = 0.5}};
    SPARSED_ASSIGN_OR_RETURN(symmetric_part_.scaled,
                             Map(Function::kMultiply, halve, DType::kF32, {sum.size()}, stream));
    transpose_.pattern = pattern;
    return absl::OkStatus();
  }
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
                             : scaled                    ? matrix_.scales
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
  for (const double weight : amg::ChebyshevWeights(amg::kCandidateDegree, spectral_radius_)) {
    SPARSED_RETURN_IF_ERROR(matrix_.plan->Multiply(
        {matrix_.a.values, candidates, product, product, 1, 0, matrix_.width}, stream));
    SPARSED_RETURN_IF_ERROR(
        SPARSED_DISPATCH(stream, RelaxCandidates(matrix_, product, weight, stream)));
  }
  return absl::OkStatus();
}

absl::StatusOr<amg::Couplings> MultigridBuilder::FindCouplings(Stream& stream) const {
  amg::Couplings couplings{{symmetric_part_.a.pattern, symmetric_part_.scaled}};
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
        SPARSED_DISPATCH(stream, NodeMembership(matrix_.rows(), matrix_.node_size, left, stream)));
    SPARSED_ASSIGN_OR_RETURN(
        graph, left ? Spgemm(members, graph, stream) : Spgemm(graph, members, stream));
  }
  return couplings;
}

absl::Status MultigridBuilder::Coarsen(Stream& stream) {
  // Those of an unsymmetric matrix serve its transpose too, so neither may shape them.
  if (matrix_.symmetric) SPARSED_RETURN_IF_ERROR(ImproveCandidates(stream));
  next_ = &MultigridBuilder::Interpolate;
  if (reused_ != nullptr) {
    levels_.back().coarsening = reused_->levels()[levels_.size() - 1].coarsening;
    return absl::OkStatus();
  }
  SPARSED_ASSIGN_OR_RETURN(const amg::Couplings couplings, FindCouplings(stream));
  const double threshold = couplings.heights.empty() ? amg::kStrongBlockShare : amg::kStrongShare;
  chosen_ = std::make_shared<amg::Coarsening>();
  amg::Aggregates& aggregates = chosen_->aggregates;
  SPARSED_ASSIGN_OR_RETURN(aggregates,
                           SPARSED_DISPATCH(stream, Aggregate(couplings, threshold, stream)));
  if (aggregates.count == 0 ||
      aggregates.count * matrix_.width > amg::kMaxCoarseShare * matrix_.rows()) {
    next_ = nullptr;
    return absl::OkStatus();
  }
  const int sources = amg::MaxSources(std::ssize(levels_) - 1, matrix_.node_size);
  SPARSED_ASSIGN_OR_RETURN(
      chosen_->prolongator,
      SPARSED_DISPATCH(stream, ChooseSources(matrix_, couplings, aggregates, sources, stream)));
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
      SPARSED_DISPATCH(stream, FactorCandidates(matrix_, coarsening.aggregates,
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
  SPARSED_ASSIGN_OR_RETURN(product_, Spgemm(matrix_.a, prolongator_, stream));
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
    if (chosen_ != nullptr) {
      SPARSED_ASSIGN_OR_RETURN(coarse, Spgemm(r, product, stream));
    } else {
      SPARSED_ASSIGN_OR_RETURN(coarse.values,
                               SpgemmValues(r, product, coarse.pattern, Target::kProduct, stream));
    }
  }
  if (chosen_ != nullptr) {
    chosen_->coarse = coarse.pattern;
    // A solve uses these plans too few times to pay for a thorough analysis.
    const auto plan = [&](const CsrPattern& of) {
      return PlanSpmv(of, stream, {.thorough = false});
    };
    SPARSED_ASSIGN_OR_RETURN(chosen_->prolongator_plan, plan(chosen_->prolongator));
    SPARSED_ASSIGN_OR_RETURN(chosen_->restrictor_plan, plan(chosen_->restrictor.pattern));
    SPARSED_ASSIGN_OR_RETURN(chosen_->coarse_plan, plan(coarse.pattern));
  }
  fine_scales_ = matrix_.scales;
  matrix_ = {.a = coarse,
             .plan = coarsening.coarse_plan,
             .node_size = matrix_.width,
             .symmetric = matrix_.symmetric,
             .candidates = std::exchange(coarse_candidates_, {}),
             .width = matrix_.width};
  next_ = &MultigridBuilder::Measure;
  return absl::OkStatus();
}

absl::Status MultigridBuilder::FinishTransfer(Stream& stream) {
  amg::Level& above = levels_.back();
  SPARSED_ASSIGN_OR_RETURN(
      above.transfer,
      SPARSED_DISPATCH(
          stream,
          ScaleTransfer(std::exchange(restrictor_, {}), std::exchange(transposed_prolongator_, {}),
                        above.coarsening->restrictor.map, fine_scales_, matrix_.scales, stream)));
  return absl::OkStatus();
}

}  // namespace sparsed
