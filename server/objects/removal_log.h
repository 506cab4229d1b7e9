// Remembers why objects were removed, for the error of a stale handle.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "server/objects/leases.h"

namespace sparsed {

enum class RemovalCause { kRebound, kDeleted, kSessionExpired, kSessionClosed, kIdle, kDamaged };

// Keeps the latest of each cause apart, so that a flood of temporaries does not push out a
// rebinding. Not thread-safe.
class RemovalLog {
 public:
  static constexpr size_t kCapacityPerCause = 16384;

  // `name` is the one that the object had, if any.
  void Add(Leases::Id id, RemovalCause cause, const std::string& name);
  // As the end of a sentence about its handle.
  std::string Explain(Leases::Id id) const;

 private:
  struct Removal {
    Leases::Id id;
    std::string name;  // If it was rebound.
  };

  std::map<RemovalCause, std::deque<Removal>> removals_;
};

}  // namespace sparsed
