// The sparse LU factorisation of a matched, scaled and ordered matrix, by Eigen's supernodal
// SparseLU.
#pragma once

#include <memory>

#include "kernels/solvers/direct/ordering.h"
#include "kernels/solvers/linear_operator.h"
#include "kernels/solvers/restarted/state.h"

namespace sparsed::direct {

// As an operator it is the inverse of the matrix: it copies vectors to the host, solves there in
// f64, and copies them back. Thread-safe.
class LuFactor final : public LinearOperator {
 public:
  // RESOURCE_EXHAUSTED if L or U would have 2^31 entries.
  static absl::StatusOr<std::shared_ptr<const LuFactor>> Of(
      const HostMatrix& a, std::shared_ptr<const Matching> matching,
      std::shared_ptr<const Ordering> ordering, Checkpoint checkpoint);
  ~LuFactor() override;

  // If it is kExact, a pivot was zero, and the factor cannot be applied.
  Singularity singularity() const { return singularity_; }
  int64_t entries() const;

  int64_t rows() const override { return std::ssize(matching_->row_of); }
  // On the host.
  int64_t bytes() const override;
  bool is_costly() const override { return true; }
  absl::StatusOr<DeviceArray> Apply(const DeviceArray& x, const DeviceArray& result, int width,
                                    Stream& stream) const override;

 private:
  class Triangles;

  LuFactor(std::shared_ptr<const Matching> matching, std::shared_ptr<const Ordering> ordering);
  template <typename T>
  void Solve(std::span<T> vectors, int width) const;

  const std::shared_ptr<const Matching> matching_;
  const std::shared_ptr<const Ordering> ordering_;
  std::unique_ptr<Triangles> triangles_;  // Null if a pivot was zero.
  Singularity singularity_ = Singularity::kUnknown;
};

}  // namespace sparsed::direct
