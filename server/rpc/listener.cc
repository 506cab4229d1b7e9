#include "server/rpc/listener.h"

#include <fcntl.h>
#include <netdb.h>
#include <netinet/in.h>
#include <sys/socket.h>

#include <cerrno>
#include <cstring>
#include <memory>
#include <set>
#include <system_error>

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "proto/cpp/address.h"
#include "proto/cpp/side_socket.h"

namespace sparsed {
namespace {

absl::Status Failure(const std::string& address, const std::string& cause) {
  return absl::UnavailableError(fmt::format("cannot listen on {}: {}", Quoted(address), cause));
}

// Listens on `port`, and sets it if it is zero. Returns zero or an errno.
int Listen(const addrinfo& place, uint16_t& port, std::vector<Descriptor>& sockets) {
  // The port lies at the same offset in an IPv4 address.
  sockaddr_in6 address{};
  std::memcpy(&address, place.ai_addr, place.ai_addrlen);
  address.sin6_port = htons(port);
  auto* const any = reinterpret_cast<sockaddr*>(&address);
  socklen_t size = place.ai_addrlen;
  Descriptor listener(socket(place.ai_family, SOCK_STREAM | SOCK_NONBLOCK | SOCK_CLOEXEC, 0));
  if (!listener.valid()) return errno;
  const int on = 1;
  const int off = 0;
  setsockopt(listener.get(), SOL_SOCKET, SO_REUSEADDR, &on, sizeof(on));
  if (place.ai_family == AF_INET6) {
    setsockopt(listener.get(), IPPROTO_IPV6, IPV6_V6ONLY, &off, sizeof(off));
  }
  // The kernel cuts the backlog down to net.core.somaxconn.
  if (bind(listener.get(), any, size) != 0 || listen(listener.get(), INT16_MAX) != 0 ||
      getsockname(listener.get(), any, &size) != 0) {
    return errno;
  }
  port = ntohs(address.sin6_port);
  sockets.push_back(std::move(listener));
  return 0;
}

// On every address of `host` that this machine has.
absl::StatusOr<std::vector<Descriptor>> ListenOnHost(const std::string& address,
                                                     const std::string& host, uint16_t& port) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* first = nullptr;
  if (const int error = getaddrinfo(host.c_str(), nullptr, &hints, &first); error != 0) {
    return Failure(address, gai_strerror(error));
  }
  const std::unique_ptr<addrinfo, void (*)(addrinfo*)> owner(first, freeaddrinfo);
  std::vector<Descriptor> sockets;
  std::set<std::string_view> seen;
  int error = 0;
  for (const addrinfo* place = first; place != nullptr; place = place->ai_next) {
    if (!seen.emplace(reinterpret_cast<char*>(place->ai_addr), place->ai_addrlen).second) continue;
    error = Listen(*place, port, sockets);
    if (error == 0 || error == EADDRNOTAVAIL || error == EAFNOSUPPORT) continue;
    return Failure(address, std::generic_category().message(error));
  }
  if (sockets.empty()) return Failure(address, "it is not an address of this machine");
  return sockets;
}

}  // namespace

absl::StatusOr<Listener> Listener::Open(const std::string& address, AnyIpv4 any_ipv4) {
  SPARSED_RETURN_IF_ERROR(GrpcTarget(address).status());
  if (const auto path = SocketPathOf(address)) {
    std::vector<Descriptor> sockets(1);
    SPARSED_ASSIGN_OR_RETURN(sockets[0], ListenAt(*path));
    fcntl(sockets[0].get(), F_SETFL, O_NONBLOCK);
    return Listener(address, std::move(sockets));
  }
  std::string host = HostOf(address);
  if (host.starts_with('[') && host.ends_with(']')) host = host.substr(1, host.size() - 2);
  uint16_t port = PortOf(address).value_or(0);
  const bool wildcard = host == "::" || (host == "0.0.0.0" && any_ipv4 == AnyIpv4::kDualStack);
  auto sockets = ListenOnHost(address, wildcard ? "::" : host, port);
  if (wildcard && !sockets.ok()) sockets = ListenOnHost(address, "0.0.0.0", port);
  SPARSED_RETURN_IF_ERROR(sockets.status());
  return Listener(fmt::format("{}:{}", HostOf(address), port), *std::move(sockets));
}

Listener::~Listener() {
  if (const auto path = SocketPathOf(address_); path && !sockets_.empty()) unlink(path->c_str());
}

bool Listener::is_unix() const { return SocketPathOf(address_).has_value(); }

}  // namespace sparsed
