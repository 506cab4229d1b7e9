// The passes that restarted methods share, and each method's cycle.
#pragma once

#include <memory>

#include "kernels/runtime/dispatch.h"
#include "kernels/solvers/restarted/group.h"

namespace sparsed {

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

// Sets x to the guess, and every column's state to `first`, with the target for its b.
absl::Status StartCycles(const CycleGroup& group, const SolverOptions& options,
                         const CycleState& first, Stream& stream);
// Judges `true_residual`, and begins a cycle from it or writes the column's outputs.
absl::Status CheckCycles(const CycleGroup& group, Stream& stream);
// For a method that carries its correction as a vector.
absl::Status AddCorrection(const CycleGroup& group, const DeviceArray& correction, Stream& stream);

std::unique_ptr<CycleMethod> NewBicgstab(DType dtype);
std::unique_ptr<CycleMethod> NewGmres(DType dtype, int restart);
std::unique_ptr<CycleMethod> NewMinres(DType dtype);

)
// clang-format on

}  // namespace sparsed
