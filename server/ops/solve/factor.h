// Gets a solve its sparse factor: from the caches of the matrix and its pattern, or built on the
// host in the background.
#pragma once

#include <chrono>

#include "kernels/solvers/direct/lu.h"
#include "server/memory/host_analysis.h"
#include "server/ops/solve/request.h"

namespace sparsed {

// Its calls take the context of one step, and return false for as long as they should be repeated.
// They fail with ERROR_REASON_OUT_OF_MEMORY where the host has no room. The matrix is finite.
class FactorSource {
 public:
  explicit FactorSource(const SolveRequest& request) : request_(request) {}

  // True once `ordering` is set.
  absl::StatusOr<bool> Plan(StepContext& step);
  // Null if the pattern of the entries that are not zero makes the matrix singular.
  const direct::Ordering* ordering() const { return ordering_.get(); }

  // After Plan has given an ordering. True once `factor` is set.
  absl::StatusOr<bool> Factor(StepContext& step);
  const std::shared_ptr<const direct::LuFactor>& factor() const { return factor_; }

 private:
  template <typename T>
  using Stage = std::function<absl::StatusOr<std::shared_ptr<const T>>(const direct::HostMatrix&,
                                                                       direct::Checkpoint)>;
  // Sets `result` to the T of `cache`, once `stage` has made it.
  template <typename T>
  absl::StatusOr<bool> Poll(std::shared_ptr<const T>& result, const AnalysisCache& cache,
                            uint64_t key, int64_t bytes, const Stage<T>& stage, StepContext& step);

  const SolveRequest& request_;
  std::shared_ptr<HostAnalysis::Job> job_;
  // Set while it waits for room that others hold.
  std::optional<std::chrono::steady_clock::time_point> gives_up_at_;
  std::shared_ptr<const direct::Matching> matching_;
  std::shared_ptr<const direct::Ordering> ordering_;
  std::shared_ptr<const direct::LuFactor> factor_;
};

}  // namespace sparsed
