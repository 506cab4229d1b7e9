// Conjugate gradient in one persistent kernel, with the whole system in shared memory.
#pragma once

#include "kernels/solvers/cg/group.h"
#include "kernels/solvers/cg/on_chip_plan.h"

namespace sparsed::cuda {

// Lets the kernel ask for this much on the current GPU.
absl::Status AllowSharedMemory(DType dtype, int bytes);

// Queues up to `count` iterations for each of the group's columns, of which there are at most
// plan.teams. A column stops at the end of its cycle. `values` are those of the planned pattern.
absl::Status IterateOnChip(const OnChipPlan& plan, const DeviceArray& values, const CgGroup& group,
                           int count, Stream& stream);

}  // namespace sparsed::cuda
