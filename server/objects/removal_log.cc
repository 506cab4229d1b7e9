#include "server/objects/removal_log.h"

#include <algorithm>

#include "kernels/core/text.h"

namespace sparsed {

void RemovalLog::Add(Leases::Id id, RemovalCause cause, const std::string& name) {
  std::deque<Removal>& latest = removals_[cause];
  latest.push_back({id, cause == RemovalCause::kRebound ? name : ""});
  if (latest.size() > kCapacityPerCause) latest.pop_front();
}

std::string RemovalLog::Explain(Leases::Id id) const {
  for (const auto& [cause, latest] : removals_) {
    const auto removal = std::ranges::find(latest, id, &Removal::id);
    if (removal == latest.end()) continue;
    switch (cause) {
      case RemovalCause::kRebound:
        return fmt::format("its name {} was bound to another object", Quoted(removal->name));
      case RemovalCause::kDeleted: return "it was deleted";
      case RemovalCause::kSessionExpired: return "the lease of its session ran out";
      case RemovalCause::kSessionClosed: return "its session was closed";
      case RemovalCause::kIdle: return "its lease ran out, since it lay unused";
      case RemovalCause::kDamaged: return "its file was damaged";
    }
  }
  return "it is gone, too long ago to say why";
}

}  // namespace sparsed
