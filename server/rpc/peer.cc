#include "server/rpc/peer.h"

#include <linux/inet_diag.h>
#include <linux/netlink.h>
#include <linux/sock_diag.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/un.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <cstring>
#include <fstream>
#include <optional>
#include <span>
#include <string>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed {
namespace {

// One end of a TCP connection. An IPv4 address has its IPv6 form, ::ffff:a.b.c.d.
struct Endpoint {
  std::array<uint32_t, 4> address{};  // In network order, as is the port.
  uint16_t port = 0;

  static Endpoint Of(const sockaddr_storage& any) {
    if (any.ss_family == AF_INET) {
      const auto& v4 = reinterpret_cast<const sockaddr_in&>(any);
      return {{0, 0, htonl(0xffff), v4.sin_addr.s_addr}, v4.sin_port};
    }
    const auto& v6 = reinterpret_cast<const sockaddr_in6&>(any);
    Endpoint endpoint{.port = v6.sin6_port};
    std::memcpy(endpoint.address.data(), &v6.sin6_addr, sizeof(v6.sin6_addr));
    return endpoint;
  }

  bool is_v4() const { return address[0] == 0 && address[1] == 0 && address[2] == htonl(0xffff); }

  // The words that a socket of `family` has of the address.
  std::span<const uint32_t> words(int family) const {
    return std::span(address).last(family == AF_INET ? 1 : 4);
  }
};

// A socket that has been closed is shown as root's, and a lookup that finds no connection falls
// back on a listener. Neither says who connected.
bool ShowsOwner(int state, uint64_t inode) { return state == TCP_ESTABLISHED && inode != 0; }

std::optional<uid_t> AskSockDiag(const Endpoint& theirs, const Endpoint& ours) {
  // As IPv4, this also finds an IPv6 socket that is connected to a mapped address.
  const uint8_t family = theirs.is_v4() ? AF_INET : AF_INET6;
  struct {
    nlmsghdr header;
    inet_diag_req_v2 body;
  } request{};
  request.header = {sizeof(request), SOCK_DIAG_BY_FAMILY, NLM_F_REQUEST};
  request.body = {.sdiag_family = family, .sdiag_protocol = IPPROTO_TCP, .idiag_states = ~0U};
  inet_diag_sockid& id = request.body.id;
  id.idiag_sport = theirs.port;
  id.idiag_dport = ours.port;
  std::ranges::copy(theirs.words(family), id.idiag_src);
  std::ranges::copy(ours.words(family), id.idiag_dst);
  std::ranges::fill(id.idiag_cookie, INET_DIAG_NOCOOKIE);

  struct {
    nlmsghdr header;
    inet_diag_msg body;
  } reply{};
  const Descriptor kernel(socket(AF_NETLINK, SOCK_DGRAM | SOCK_CLOEXEC, NETLINK_SOCK_DIAG));
  // The kernel answers within the send.
  if (!kernel.valid() || send(kernel.get(), &request, sizeof(request), 0) < 0 ||
      recv(kernel.get(), &reply, sizeof(reply), MSG_DONTWAIT) != sizeof(reply) ||
      reply.header.nlmsg_type != SOCK_DIAG_BY_FAMILY ||
      !ShowsOwner(reply.body.idiag_state, reply.body.idiag_inode)) {
    return std::nullopt;
  }
  return reply.body.idiag_uid;
}

// For kernels without sock_diag, such as gVisor. It reads a line for every socket of the host.
absl::StatusOr<uid_t> SearchProc(const Endpoint& theirs, const Endpoint& ours) {
  for (const int family : {AF_INET, AF_INET6}) {
    if (family == AF_INET && !theirs.is_v4()) continue;
    const auto spelt = [&](const Endpoint& end) {
      return fmt::format("{:08X}:{:04X}", fmt::join(end.words(family), ""), ntohs(end.port));
    };
    const std::string local = spelt(theirs);
    const std::string remote = spelt(ours);
    std::ifstream table(family == AF_INET ? "/proc/self/net/tcp" : "/proc/self/net/tcp6");
    if (!table && (errno == EMFILE || errno == ENFILE)) {
      return absl::AbortedError("the descriptors ran out");
    }
    for (std::string line; std::getline(table, line);) {
      // SLOT LOCAL REMOTE STATE QUEUES TIMER RETRANSMITS UID TIMEOUT INODE ...
      const std::vector<absl::string_view> fields = absl::StrSplit(line, ' ', absl::SkipEmpty());
      if (fields.size() < 10 || fields[1] != local || fields[2] != remote) continue;
      int state = 0;
      uid_t user = 0;
      uint64_t inode = 0;
      if (absl::SimpleHexAtoi(fields[3], &state) && absl::SimpleAtoi(fields[7], &user) &&
          absl::SimpleAtoi(fields[9], &inode) && ShowsOwner(state, inode)) {
        return user;
      }
    }
  }
  return absl::NotFoundError(
      "neither sock_diag nor /proc/net/tcp shows who owns it; a Unix socket needs neither");
}

bool HasHungUp(const Descriptor& connection) {
  pollfd watched{connection.get(), POLLRDHUP};
  return poll(&watched, 1, 0) != 0;
}

absl::StatusOr<Peer> TcpPeerOf(const Descriptor& connection, const Endpoint& ours) {
  sockaddr_storage address{};
  socklen_t size = sizeof(address);
  if (getpeername(connection.get(), reinterpret_cast<sockaddr*>(&address), &size) == 0 &&
      !HasHungUp(connection)) {
    const Endpoint theirs = Endpoint::Of(address);
    const std::optional<uid_t> known = AskSockDiag(theirs, ours);
    const absl::StatusOr<uid_t> user = known ? *known : SearchProc(theirs, ours);
    // After a reset, the answer may be about a new connection between the same ports.
    if (!HasHungUp(connection))
      return user.ok() ? absl::StatusOr<Peer>(Peer{*user}) : user.status();
  }
  return absl::AbortedError("the peer has gone");
}

absl::StatusOr<Peer> UnixPeerOf(const Descriptor& connection, const sockaddr_un& ours) {
  ucred credentials{};
  socklen_t size = sizeof(credentials);
  if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERCRED, &credentials, &size) != 0) {
    return absl::NotFoundError("SO_PEERCRED fails");
  }
  // gVisor may answer with the credentials of whoever asks. The socket's mode must then do.
  struct stat file{};
  if (credentials.pid == getpid() &&
      (stat(ours.sun_path, &file) != 0 || (file.st_mode & S_IWOTH) != 0)) {
    return absl::NotFoundError(
        "the kernel does not say who owns it, and the socket's mode lets everyone in");
  }
  size = 0;  // Asks for the size.
  getsockopt(connection.get(), SOL_SOCKET, SO_PEERGROUPS, nullptr, &size);
  std::vector<gid_t> groups(size / sizeof(gid_t));
  if (getsockopt(connection.get(), SOL_SOCKET, SO_PEERGROUPS, groups.data(), &size) != 0) {
    groups.clear();
  }
  groups.push_back(credentials.gid);
  return Peer{credentials.uid, std::move(groups)};
}

// A user namespace shows all users or groups that it does not map as one id, usually 65534. Returns
// that id for the `kind` "uid" or "gid", unless all are mapped.
std::optional<uint32_t> UnmappedId(const std::string& kind) {
  uint32_t inside = 0;
  uint32_t outside = 0;
  uint32_t count = 0;
  std::ifstream map("/proc/self/" + kind + "_map");
  if (!map || (map >> inside >> outside >> count && count == UINT32_MAX)) return std::nullopt;
  uint32_t id = 0;
  return std::ifstream("/proc/sys/kernel/overflow" + kind) >> id ? id : 65534;
}

// Read at the start, when descriptors are sure to be free.
const std::optional<uid_t> kUnmappedUser = UnmappedId("uid");
const std::optional<gid_t> kUnmappedGroup = UnmappedId("gid");

}  // namespace

absl::StatusOr<Peer> PeerOf(const Descriptor& connection) {
  sockaddr_storage ours{};
  socklen_t size = sizeof(ours);
  if (getsockname(connection.get(), reinterpret_cast<sockaddr*>(&ours), &size) != 0) {
    return absl::AbortedError("the peer has gone");
  }
  SPARSED_ASSIGN_OR_RETURN(Peer peer,
                           ours.ss_family == AF_UNIX
                               ? UnixPeerOf(connection, reinterpret_cast<sockaddr_un&>(ours))
                               : TcpPeerOf(connection, Endpoint::Of(ours)));
  if (peer.user == kUnmappedUser) {
    return absl::NotFoundError("its owner is not mapped in the server's user namespace");
  }
  if (kUnmappedGroup) std::erase(peer.groups, *kUnmappedGroup);
  return peer;
}

}  // namespace sparsed
