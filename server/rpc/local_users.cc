#include "server/rpc/local_users.h"

#include <grp.h>
#include <pwd.h>

#include <algorithm>
#include <vector>

#include "kernels/core/status.h"
#include "proto/cpp/errors.h"
#include "server/rpc/peer.h"

namespace sparsed {
namespace {

constexpr std::chrono::seconds kRememberMembers(5);

std::vector<gid_t> ListedGroupsOf(uid_t user) {
  passwd entry{};
  passwd* found = nullptr;
  std::vector<char> text(1 << 16);
  getpwuid_r(user, &entry, text.data(), text.size(), &found);
  if (found == nullptr) return {};
  std::vector<gid_t> groups(64);
  int count = static_cast<int>(groups.size());
  if (getgrouplist(entry.pw_name, entry.pw_gid, groups.data(), &count) < 0) {
    groups.resize(count);
    if (getgrouplist(entry.pw_name, entry.pw_gid, groups.data(), &count) < 0) return {};
  }
  groups.resize(count);
  return groups;
}

bool HasOurGroup(const std::vector<gid_t>& groups) {
  return std::ranges::find(groups, getegid()) != groups.end();
}

}  // namespace

absl::Status LocalUsers::Check(const Descriptor& connection) {
  SPARSED_ASSIGN_OR_RETURN(const Peer peer, PeerOf(connection));
  if (peer.user == 0 || peer.user == geteuid() || HasOurGroup(peer.groups) || IsMember(peer.user)) {
    return absl::OkStatus();
  }
  return absl::PermissionDeniedError(fmt::format("it is that of the user {}", peer.user));
}

absl::Status LocalUsers::Refusal() {
  return Error(v1::ERROR_REASON_UNAUTHENTICATED,
               "a server without tokens admits only its own user ({}), the members of its group "
               "({}) and root, and the kernel does not show this connection as theirs; its log "
               "says more. To let others in, start it with --tokens, or with --insecure",
               geteuid(), getegid());
}

bool LocalUsers::IsMember(uid_t user) {
  if (const Clock::time_point now = Clock::now(); now >= members_expire_) {
    members_.clear();
    members_expire_ = now + kRememberMembers;
  }
  const auto [known, is_new] = members_.try_emplace(user);
  if (is_new) known->second = HasOurGroup(ListedGroupsOf(user));
  return known->second;
}

}  // namespace sparsed
