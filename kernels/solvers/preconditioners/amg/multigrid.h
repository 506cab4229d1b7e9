// Algebraic multigrid by smoothed aggregation, as a preconditioner. README.md has the algorithm.
#pragma once

#include <memory>
#include <vector>

#include "kernels/solvers/linear_operator.h"
#include "kernels/solvers/preconditioners/amg/sharding.h"

namespace sparsed {
namespace amg {

// How one level is coarsened. It was chosen from one matrix's values, and serves any on the
// pattern.
struct Coarsening {
  int64_t bytes() const;

  Aggregates aggregates;
  CsrPattern prolongator;
  Assembly restrictor;  // Its transpose.
  CsrPattern coarse;    // If the level is sharded, only to count what its plan holds.
  CoarseMap map;
  std::shared_ptr<const SpmvPlan> prolongator_plan, restrictor_plan, coarse_plan;
};

// One level of the cycle. Its unknowns are scaled so that its matrix has a unit diagonal, which
// lets f32 hold it.
struct Level {
  int64_t rows = 0;
  std::shared_ptr<const SpmvPlan> plan;
  DeviceArray values;
  // Of all ranks together.
  int64_t all_rows = 0;
  int64_t all_entries = 0;
  std::vector<double> weights;  // Of the smoother's steps x += weight * (b - A x). At least two.

  // Null on the last level, which has an inverse unless it is large.
  std::shared_ptr<const Coarsening> coarsening;
  TransferValues transfer;
  DeviceArray inverse;
};

}  // namespace amg

// One V-cycle: symmetric and positive definite if the matrix is. MultigridBuilder makes it. That of
// a shard has one rank's rows, and Apply is a collective.
class Multigrid final : public LinearOperator {
 public:
  Multigrid(DeviceArray scales, std::vector<amg::Level> levels)
      : scales_(std::move(scales)), levels_(std::move(levels)) {}

  int64_t rows() const override { return levels_[0].rows; }
  int64_t bytes() const override;
  bool is_costly() const override { return true; }
  absl::StatusOr<DeviceArray> Apply(const DeviceArray& x, const DeviceArray& result, int width,
                                    Stream& stream) const override;

  const std::vector<amg::Level>& levels() const { return levels_; }
  // Whether smoothing is all that it does.
  bool only_smooths() const { return levels_.size() == 1 && !levels_[0].weights.empty(); }
  // The entries of all levels over those of the finest.
  double complexity() const;
  // Those of `bytes` that it shares with the hierarchies that reuse it, or that it reuses.
  int64_t shared_bytes() const;

 private:
  DeviceArray scales_;
  std::vector<amg::Level> levels_;
};

}  // namespace sparsed
