#include "server/objects/leases.h"

namespace sparsed {

void Leases::Add(Id id, Id owner, Clock::duration term, Clock::time_point now) {
  leases_[id] = {owner, term};
  if (owner != kNoOwner) leases_.at(owner).owned.insert(id);
  Renew(id, now);
}

void Leases::Renew(Id id, Clock::time_point now) {
  const auto found = leases_.find(id);
  if (found == leases_.end() || found->second.term == kNoTerm) return;
  Lease& lease = found->second;
  by_end_.erase({lease.end, id});
  lease.end = now + lease.term;
  by_end_.emplace(lease.end, id);
}

std::vector<Leases::Id> Leases::Remove(Id id) {
  const auto node = leases_.extract(id);
  if (node.empty()) return {};
  const Lease& lease = node.mapped();
  by_end_.erase({lease.end, id});
  if (const auto owner = leases_.find(lease.owner); owner != leases_.end()) {
    owner->second.owned.erase(id);
  }
  for (const Id owned : lease.owned) Remove(owned);
  return {lease.owned.begin(), lease.owned.end()};
}

std::vector<Leases::Id> Leases::Overdue(Clock::time_point now) const {
  std::vector<Id> overdue;
  for (const auto& [end, id] : by_end_) {
    if (end > now) break;
    overdue.push_back(id);
  }
  return overdue;
}

}  // namespace sparsed
