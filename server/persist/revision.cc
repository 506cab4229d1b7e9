#include "server/persist/revision.h"

#include <algorithm>

namespace sparsed {

void Tombstones::Add(const std::string& name, const Revision& revision) {
  if (const auto known = by_name_.find(name); known != by_name_.end()) {
    known->second->second = std::max(known->second->second, revision);
    oldest_first_.splice(oldest_first_.end(), oldest_first_, known->second);
    return;
  }
  const auto added = oldest_first_.emplace(oldest_first_.end(), name, revision);
  by_name_.emplace(added->first, added);
  if (oldest_first_.size() <= kCapacity) return;
  by_name_.erase(oldest_first_.front().first);
  oldest_first_.pop_front();
}

bool Tombstones::HasNewer(const std::string& name, const Revision& revision) const {
  const auto known = by_name_.find(name);
  return known != by_name_.end() && known->second->second > revision;
}

}  // namespace sparsed
