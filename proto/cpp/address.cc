#include "proto/cpp/address.h"

#include <charconv>

#include "kernels/core/text.h"

namespace sparsed {

std::optional<std::string> SocketPathOf(const std::string& address) {
  if (address.starts_with("unix:///")) return address.substr(7);
  if (address.starts_with("unix:")) return address.substr(5);
  return std::nullopt;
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
  const char* const end = address.data() + address.size();
  uint16_t port = 0;
  const size_t colon = address.rfind(':');
  const auto [stop, error] = std::from_chars(address.data() + (colon + 1), end, port);
  if (colon != std::string::npos && error == std::errc() && stop == end) return address;
  return Invalid("{} is neither host:port nor unix:PATH", Quoted(address));
}

}  // namespace sparsed
