#include "server/ops/group_step.h"

namespace sparsed {
namespace {

constexpr std::chrono::milliseconds kPatience(2);

// `restart` is null once it has been used.
absl::Status Continue(const Continuation& next, const Continuation& restart, StepContext& step) {
  absl::Status status = next(step);
  if (IsWorthRepeating(status) && restart) return Continue(restart, nullptr, step);
  if (step.resume) step.resume = std::bind_front(Continue, std::move(step.resume), restart);
  return status;
}

}  // namespace

absl::Status Await(Group& group, const Group::Pending& pending, const Continuation& then,
                   const std::optional<v1::GetProgressResponse>& progress, StepContext& step) {
  const std::optional<absl::Status> outcome = group.Poll(pending, kPatience);
  if (outcome && !outcome->ok()) return *outcome;
  step.progress = progress;
  step.resume = outcome ? then : std::bind_front(Await, std::ref(group), pending, then, progress);
  return absl::OkStatus();
}

Kernel GroupKernel(std::vector<ValueType> outputs, const Continuation& run) {
  Kernel kernel{std::move(outputs), std::bind_front(Continue, run, run), /*recordable=*/false,
                /*cost=*/1};
  kernel.iterates = true;
  return kernel;
}

}  // namespace sparsed
