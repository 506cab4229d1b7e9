#include "server/run/fair_limit.h"

namespace sparsed {

bool FairLimit::HasRoom(const Caller& caller, int64_t amount) const {
  const std::lock_guard lock(state_->mutex);
  return Fits(caller, amount);
}

std::optional<FairLimit::Hold> FairLimit::TryTake(const Caller& caller, int64_t amount) {
  const std::lock_guard lock(state_->mutex);
  if (!Fits(caller, amount)) return std::nullopt;
  return Count(caller, amount);
}

FairLimit::Hold FairLimit::Take(const Caller& caller, int64_t amount) {
  const std::lock_guard lock(state_->mutex);
  return Count(caller, amount);
}

bool FairLimit::Fits(const Caller& caller, int64_t amount) const {
  const int64_t left = limit_ - state_->used - amount;
  const int64_t own = caller.has_rivals ? state_->used_by[caller.store] : 0;
  return left >= (own > 0 ? own + amount : 0);
}

FairLimit::Hold FairLimit::Count(const Caller& caller, int64_t amount) {
  int64_t& own = state_->used_by[caller.store];
  own += amount;
  state_->used += amount;
  return {nullptr, [state = state_, &own, amount](void*) {
            const std::lock_guard lock(state->mutex);
            own -= amount;
            state->used -= amount;
          }};
}

}  // namespace sparsed
