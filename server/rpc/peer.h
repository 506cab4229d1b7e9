// Asks the kernel who owns the other end of a connection within this host.
#pragma once

#include <sys/types.h>

#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/descriptor.h"

namespace sparsed {

struct Peer {
  uid_t user = 0;
  // Those of the process. The kernel keeps them for a Unix socket, and not for TCP.
  std::vector<gid_t> groups;
};

// `connection` was accepted from a TCP or a Unix socket. Fails with ABORTED if the peer has gone or
// the descriptors ran out, and with NOT_FOUND and the reason if the kernel does not tell.
absl::StatusOr<Peer> PeerOf(const Descriptor& connection);

}  // namespace sparsed
