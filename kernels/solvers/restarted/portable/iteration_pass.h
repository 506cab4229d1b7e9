// What the passes within a cycle share.
#pragma once

#include "kernels/primitives/vector_pass.h"
#include "kernels/solvers/restarted/kernels.h"

namespace sparsed::SPARSED_BACKEND {

// Visits the columns that are in their cycle. The others' Finish must do nothing.
template <int kSums>
struct IterationPass : VectorPass<kSums> {
  SPARSED_HOST_DEVICE bool Takes(const CycleState& state) const { return state.iterates(); }
};

SPARSED_HOST_DEVICE inline bool IsDivisor(double value) {
  return value != 0 && std::isfinite(value);
}

// z = M r, unless the pass that wrote r has done that. Returns the terms of LinearOperator::Apply.
inline absl::StatusOr<DeviceArray> CallPreconditioner(const CycleGroup& group, const DeviceArray& r,
                                                      const DeviceArray& z, Stream& stream) {
  if (group.preconditioner == nullptr) return DeviceArray();
  return group.preconditioner->Apply(r, z, group.columns.width, stream);
}

inline absl::Status Reallocate(std::initializer_list<DeviceArray*> vectors, const CycleGroup& group,
                               Stream& stream) {
  for (DeviceArray* vector : vectors) *vector = {};
  for (DeviceArray* vector : vectors) {
    SPARSED_ASSIGN_OR_RETURN(*vector, group.NewVector(stream));
  }
  return absl::OkStatus();
}

}  // namespace sparsed::SPARSED_BACKEND
