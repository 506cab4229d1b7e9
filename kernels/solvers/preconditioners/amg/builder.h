// Builds a Multigrid a stage at a time, so that its caller can share the device and cancel.
#pragma once

#include <memory>
#include <vector>

#include "kernels/solvers/preconditioners/amg/multigrid.h"
#include "kernels/solvers/preconditioners/amg/near_nullspace.h"

namespace sparsed {

// The same inputs give the same bits, on whichever streams the stages run. On a shard each stage is
// a collective, and the hierarchy is nearly that of the whole matrix.
class MultigridBuilder {
 public:
  // `a` has a positive diagonal, but for empty rows, and `plan` is for its pattern.
  // With `reused`, which was built on that pattern and a near null space of that shape, only the
  // numbers are computed.
  MultigridBuilder(const Shard& a, std::shared_ptr<const SpmvPlan> plan, NearNullspace nullspace,
                   std::shared_ptr<const Multigrid> reused = nullptr, bool symmetric = true);

  // Runs the next stage, and waits for the stream. After a failure the builder can only be dropped.
  absl::Status Advance(Stream& stream);
  bool done() const { return next_ == nullptr; }
  // Once it is done.
  Multigrid Take();

  // Once the first stage has run: a guess at the condition number of the matrix with a unit
  // diagonal. It is low, but far too low only if it is above 20 or so.
  double condition() const { return condition_; }

 private:
  // The stages of a level. Each sets `next_`.
  absl::Status JoinFinest(Stream& stream);
  absl::Status Measure(Stream& stream);
  absl::Status Coarsen(Stream& stream);
  absl::Status Interpolate(Stream& stream);
  absl::Status MultiplyRight(Stream& stream);
  absl::Status MultiplyLeft(Stream& stream);

  // Sets `transpose_`, and `symmetric_part_` to that of the scaled matrix.
  absl::Status Symmetrize(Stream& stream);
  absl::Status StartCandidates(const amg::RowBounds& bounds, Stream& stream);
  absl::Status ImproveCandidates(Stream& stream);
  absl::StatusOr<amg::Couplings> FindCouplings(Stream& stream) const;
  // Gives `matrix_` its entries, from this rank's terms of the Galerkin product.
  absl::Status ShareCoarse(const Csr& terms, Stream& stream);
  // Values on the pattern of `matrix_`, in the order that its plan reads.
  absl::StatusOr<DeviceArray> ForPlan(const DeviceArray& values, Stream& stream) const;
  // Gives the level above its P and R, now that this one has its scales.
  absl::Status FinishTransfer(Stream& stream);

  const NearNullspace nullspace_;
  const std::shared_ptr<const Multigrid> reused_;
  absl::Status (MultigridBuilder::*next_)(Stream&) = &MultigridBuilder::Measure;
  std::vector<amg::Level> levels_;
  DeviceArray finest_scales_;
  double condition_ = 0;

  // Of the level in hand.
  amg::LevelMatrix matrix_;
  Csr transpose_;                    // Unless it is symmetric.
  amg::LevelMatrix symmetric_part_;  // Only its pattern, plan and scaled values are of use.
  double spectral_radius_ = 0;
  std::shared_ptr<amg::Coarsening> chosen_;  // Null if it is reused.
  DeviceArray coarse_candidates_;
  Csr prolongator_, restrictor_;
  DeviceArray transposed_prolongator_;  // On the pattern of the restrictor.
  DeviceArray fine_scales_;
  Csr product_;  // A P
};

}  // namespace sparsed
