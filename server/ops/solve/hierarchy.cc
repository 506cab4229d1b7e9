#include "server/ops/solve/hierarchy.h"

#include <atomic>

#include "kernels/ops/sparse.h"
#include "server/ops/solve/facts.h"
#include "server/values/sharded_matrix.h"

namespace sparsed {

// One analysis for each near null space, and for each hierarchy that it reuses.
struct HierarchySource::Kept {
  int64_t bytes() const {
    return multigrid == nullptr ? 0 : multigrid->bytes() - (reuses ? multigrid->shared_bytes() : 0);
  }

  std::shared_ptr<const Multigrid> multigrid;
  bool reuses;
  bool symmetric;
  uint64_t serial;  // No two have the same, and none has zero.
};

absl::Status HierarchySource::ReadNullspace(StepContext& step) {
  if (nullspace_) return absl::OkStatus();
  Ranks* const ranks = ShardOf(*step[request_.a.slot].matrix()).ranks();
  NearNullspace nullspace;
  if (const Argument& points = request_.coordinates; points.slot != kNoSlot) {
    SPARSED_ASSIGN_OR_RETURN(nullspace, NearNullspace::OfCoordinates(
                                            step[points.slot].values(),
                                            static_cast<int>(points.shape[1]), step.stream, ranks));
  } else if (const Argument& given = request_.near_nullspace; given.slot != kNoSlot) {
    SPARSED_ASSIGN_OR_RETURN(
        nullspace, NearNullspace::OfVectors(step[given.slot].values(), step[given.slot].shape()[0],
                                            step.stream, ranks));
  }
  SPARSED_ASSIGN_OR_RETURN(fingerprint_, nullspace.Fingerprint(step.stream, ranks));
  nullspace_ = std::move(nullspace);
  return absl::OkStatus();
}

absl::Status HierarchySource::StartBuilder(const Matrix& a, StepContext& step) {
  SPARSED_RETURN_IF_ERROR(ReadNullspace(step));
  SPARSED_ASSIGN_OR_RETURN(auto plan, PlanOf(a, /*vendor=*/false, step.stream, step.claims));
  SPARSED_ASSIGN_OR_RETURN(const auto facts, FactsOf(a, step));
  Shard block = ShardOf(a);
  if (!facts->plain) {
    SPARSED_ASSIGN_OR_RETURN(const auto rows, RowFactsOf(a, step));
    SPARSED_ASSIGN_OR_RETURN(DeviceArray values, LeadingBlock(block, *rows, step.stream));
    block = block.WithValues(std::move(values));
  }
  // The levels of an unsymmetric shard have other halos than those of a symmetric one.
  const bool reuses =
      reused_ != nullptr && (block.ranks() == nullptr || reused_->symmetric == facts->symmetric());
  builder_.emplace(block, std::move(plan), nullspace_.value(),
                   reuses ? reused_->multigrid : nullptr, facts->symmetric());
  return absl::OkStatus();
}

absl::StatusOr<double> HierarchySource::Condition(StepContext& step) {
  struct Conditioning {
    static int64_t bytes() { return 0; }
    double condition;
  };
  const Matrix& a = *step[request_.a.slot].matrix();
  const auto estimate = [&]() -> absl::StatusOr<Conditioning> {
    SPARSED_RETURN_IF_ERROR(StartBuilder(a, step));
    SPARSED_RETURN_IF_ERROR(builder_.value().Advance(step.stream));
    return Conditioning{builder_.value().condition()};
  };
  SPARSED_ASSIGN_OR_RETURN(const auto kept, a.analyses().Get<Conditioning>(0, step.claims, [&] {
    return Shared(estimate());
  }));
  return kept->condition;
}

absl::StatusOr<std::shared_ptr<const HierarchySource::Kept>> HierarchySource::AdvanceFor(
    const Matrix& a, StepContext& step) {
  static std::atomic<uint64_t> serials = 0;
  SPARSED_RETURN_IF_ERROR(ReadNullspace(step));
  const bool reuses = reused_ != nullptr && reused_->multigrid != nullptr;
  const auto variant = static_cast<int64_t>(fingerprint_ + (reuses ? reused_->serial : 0));
  // The cache's lock cannot be held from slice to slice, so two requests may both build. They get
  // the same bits, and the first to end is kept.
  std::shared_ptr<const Kept> kept = a.analyses().Peek<Kept>(variant);
  if (kept == nullptr) {
    if (!builder_) SPARSED_RETURN_IF_ERROR(StartBuilder(a, step));
    MultigridBuilder& builder = builder_.value();
    if (!builder.done()) SPARSED_RETURN_IF_ERROR(builder.Advance(step.stream));
    if (!builder.done()) return nullptr;
    auto built = std::make_shared<const Multigrid>(builder.Take());
    SPARSED_ASSIGN_OR_RETURN(const auto facts, FactsOf(a, step));
    kept = std::make_shared<Kept>(built->only_smooths() ? nullptr : built, reuses,
                                  facts->symmetric(), ++serials);
  }
  builder_.reset();
  return a.analyses().Get<Kept>(variant, step.claims, [&] { return kept; });
}

absl::StatusOr<bool> HierarchySource::Advance(StepContext& step) {
  const Matrix& a = *step[request_.a.slot].matrix();
  const Matrix* first =
      request_.reuse.slot == kNoSlot ? &a : step[request_.reuse.slot].matrix().get();
  if (first != &a && reused_ == nullptr) {
    SPARSED_ASSIGN_OR_RETURN(reused_, AdvanceFor(*first, step));
    return false;
  }
  SPARSED_ASSIGN_OR_RETURN(const auto kept, AdvanceFor(a, step));
  if (kept == nullptr) return false;
  multigrid_ = kept->multigrid;
  return true;
}

absl::Status CheckPreconditionerOperands(const SolveRequest& request, StepContext& step) {
  const Shard shard = ShardOf(*step[request.a.slot].matrix());
  for (const Argument* given :
       {&request.coordinates, &request.near_nullspace, &request.approximate_inverse}) {
    if (given->slot == kNoSlot) continue;
    SPARSED_ASSIGN_OR_RETURN(const bool finite,
                             IsFinite(step[given->slot].values(), shard.ranks(), step.stream));
    if (!finite) return Invalid("{} holds NaN or infinity", given->label());
  }
  if (request.reuse.slot == kNoSlot) return absl::OkStatus();
  if (shard.ranks() != nullptr) {
    const Shard other = ShardOf(*step[request.reuse.slot].matrix());
    SPARSED_ASSIGN_OR_RETURN(const bool same, HaveSamePattern(shard, other, step.stream));
    if (same) return absl::OkStatus();
    return Mismatch("{} must have the pattern of {}. Solve without it", request.reuse.label(),
                    request.a.label());
  }
  const CsrPattern& own = shard.own.pattern;
  const CsrPattern& other = step[request.reuse.slot].matrix()->pattern()->csr();
  if (own.offsets.data() == other.offsets.data() && own.indices.data() == other.indices.data())
    return absl::OkStatus();
  SPARSED_ASSIGN_OR_RETURN(const int64_t row, FindDifferentRow(own, other, step.stream));
  if (row == own.rows) return absl::OkStatus();
  return Mismatch("{} must have the pattern of {}, but differs in row {}. Solve without it",
                  request.reuse.label(), request.a.label(), row);
}

}  // namespace sparsed
