#include "proto/cpp/address.h"

#include <arpa/inet.h>

#include <charconv>

#include "absl/strings/match.h"
#include "kernels/core/text.h"

namespace sparsed {

std::optional<std::string> SocketPathOf(const std::string& address) {
  if (address.starts_with("unix:///")) return address.substr(7);
  if (address.starts_with("unix:")) return address.substr(5);
  return std::nullopt;
}

std::string HostOf(const std::string& address) { return address.substr(0, address.rfind(':')); }

std::optional<uint16_t> PortOf(const std::string& address) {
  const size_t colon = address.rfind(':');
  if (colon == std::string::npos || SocketPathOf(address)) return std::nullopt;
  const char* const end = address.data() + address.size();
  uint16_t port = 0;
  const auto [stop, error] = std::from_chars(address.data() + colon + 1, end, port);
  return error == std::errc() && stop == end ? std::optional(port) : std::nullopt;
}

bool IsLocal(const std::string& address) {
  const std::string host = HostOf(address);
  if (SocketPathOf(address) || host == "[::1]" || absl::EqualsIgnoreCase(host, "localhost")) {
    return true;
  }
  in_addr number{};
  return inet_pton(AF_INET, host.c_str(), &number) == 1 &&
         ntohl(number.s_addr) >> IN_CLASSA_NSHIFT == IN_LOOPBACKNET;
}

absl::StatusOr<std::string> GrpcTarget(const std::string& address) {
  if (const auto path = SocketPathOf(address); path && !path->empty()) {
    if (path->find(',') != std::string::npos) {
      return Invalid("gRPC cannot reach a socket with a comma in its path: {}", Quoted(*path));
    }
    // gRPC reads a URI, in which %, ? and # mean something.
    std::string target = "unix:";
    for (const char c : *path) {
      const bool special = c == '%' || c == '?' || c == '#';
      target += special ? fmt::format("%{:02X}", c) : std::string(1, c);
    }
    return target;
  }
  // gRPC would take port 443 for one that is missing, and wrap one that is too large.
  if (PortOf(address)) return address;
  return Invalid("{} is neither host:port nor unix:PATH", Quoted(address));
}

}  // namespace sparsed
