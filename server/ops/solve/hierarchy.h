// Gets a solve the multigrid hierarchy of its matrix's leading block: from the matrix's cache, or
// built a stage at a time.
#pragma once

#include <memory>
#include <optional>

#include "kernels/solvers/preconditioners/amg/builder.h"
#include "server/ops/solve/request.h"

namespace sparsed {

// Its calls take the context of one step, on any streams. After a failure it can only be dropped.
class HierarchySource {
 public:
  explicit HierarchySource(const SolveRequest& request) : request_(request) {}

  // As MultigridBuilder::condition. It is kept with the matrix, and its work serves Advance too.
  absl::StatusOr<double> Condition(StepContext& step);

  // Does one stage of the work. True once `multigrid` is set.
  absl::StatusOr<bool> Advance(StepContext& step);
  // Null if the matrix does not coarsen.
  const std::shared_ptr<const Multigrid>& multigrid() const { return multigrid_; }

 private:
  struct Kept;

  // Reads the request's near null space, once.
  absl::Status ReadNullspace(StepContext& step);
  absl::Status StartBuilder(const Matrix& a, StepContext& step);
  // Null until the hierarchy of `a` is ready. It reuses that of `reused_`, if there is one.
  absl::StatusOr<std::shared_ptr<const Kept>> AdvanceFor(const Matrix& a, StepContext& step);

  const SolveRequest& request_;
  std::optional<NearNullspace> nullspace_;
  uint64_t fingerprint_ = 0;  // Of that.
  std::shared_ptr<const Kept> reused_;
  std::optional<MultigridBuilder> builder_;
  std::shared_ptr<const Multigrid> multigrid_;
};

// Refuses a `reuse` whose pattern is not that of A, and a near null space or an approximate inverse
// that is not finite.
absl::Status CheckPreconditionerOperands(const SolveRequest& request, StepContext& step);

}  // namespace sparsed
