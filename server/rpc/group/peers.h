// What both ends of the rendezvous do with addresses.
#pragma once

#include <string>

#include "server/rpc/group/membership.h"

namespace sparsed {

// The host of what gRPC calls a peer, such as "ipv6:[fd00::1]:4000", as a plain number.
std::string HostOfPeer(const std::string& peer);

bool UsesTls(const GroupOptions& options);

// The key under which the last rank leaves rank 0's address, as it resolved it. It is the one most
// likely to be on another host, and a host's own name often resolves to loopback.
inline constexpr char kLeaderHostKey[] = "leader";

}  // namespace sparsed
