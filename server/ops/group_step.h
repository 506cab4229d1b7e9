// Lets a step wait for the commands of a group a slice at a time, so that it holds up no worker and
// can be cancelled. A command that has been submitted still runs to its end, on all ranks.
#pragma once

#include "server/group/group.h"
#include "server/plan/operation.h"

namespace sparsed {

using Continuation = std::function<absl::Status(StepContext&)>;

// Goes on with `then` once the command has succeeded. `progress` is reported meanwhile.
absl::Status Await(Group& group, const Group::Pending& pending, const Continuation& then,
                   const std::optional<v1::GetProgressResponse>& progress, StepContext& step);

// The command may read what the step's stream has queued so far.
template <typename Command>
absl::Status RunOnGroup(Group& group, const Command& command,
                        std::shared_ptr<typename Command::Local> local, StepContext& step,
                        const Continuation& then,
                        const std::optional<v1::GetProgressResponse>& progress = {}) {
  SPARSED_RETURN_IF_ERROR(step.stream.Synchronize());
  return Await(group, group.Submit(command, std::move(local)), then, progress, step);
}

// A kernel whose `run` uses RunOnGroup. It starts over once if the ranks run out of memory.
Kernel GroupKernel(std::vector<ValueType> outputs, const Continuation& run);

// For an operand that rank 0 alone has: the others know only its type.
inline DeviceArray OrEmpty(const DeviceArray& on_rank_zero, DType dtype) {
  return on_rank_zero.empty() ? DeviceArray(dtype, 0, nullptr) : on_rank_zero;
}

}  // namespace sparsed
