// Who may use a server that has no tokens: its own user, the members of its group, and root.
#pragma once

#include <map>

#include "absl/status/status.h"
#include "kernels/core/descriptor.h"
#include "server/objects/leases.h"

namespace sparsed {

// For one thread.
class LocalUsers {
 public:
  // Fails with ABORTED if the connection is only to be closed, and otherwise says why it is
  // refused. May wait for the user database.
  absl::Status Check(const Descriptor& connection);

  // What a refused caller is told.
  static absl::Status Refusal();

 private:
  bool IsMember(uid_t user);

  // The database may be across a network, so its answers are kept for a few seconds.
  std::map<uid_t, bool> members_;
  Clock::time_point members_expire_;
};

}  // namespace sparsed
