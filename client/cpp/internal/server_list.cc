#include "client/cpp/internal/server_list.h"

#include <netdb.h>

#include <array>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/str_split.h"
#include "client/cpp/internal/endpoint.h"
#include "client/cpp/internal/settings.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "proto/cpp/address.h"

namespace sparsed {
namespace {

// Of one family, since a server that has both would otherwise count twice. None if the lookup
// fails.
std::set<std::string> AddressesOf(const std::string& host) {
  const addrinfo hints{.ai_socktype = SOCK_STREAM};
  addrinfo* found = nullptr;
  if (getaddrinfo(host.c_str(), nullptr, &hints, &found) != 0) return {};
  std::set<std::string> ipv4;
  std::set<std::string> ipv6;
  for (const addrinfo* each = found; each != nullptr; each = each->ai_next) {
    std::array<char, NI_MAXHOST> text{};
    if (getnameinfo(each->ai_addr, each->ai_addrlen, text.data(), text.size(), nullptr, 0,
                    NI_NUMERICHOST) != 0) {
      continue;
    }
    if (each->ai_family == AF_INET) ipv4.insert(text.data());
    if (each->ai_family == AF_INET6) ipv6.insert(fmt::format("[{}]", text.data()));
  }
  freeaddrinfo(found);
  return ipv4.empty() ? ipv6 : ipv4;
}

}  // namespace

absl::StatusOr<std::vector<ListedServer>> ListServers(const std::string& list,
                                                      const ClientOptions& options) {
  SPARSED_ASSIGN_OR_RETURN(const ClientOptions complete, WithEnvironment(options));
  const std::vector<std::string> words = absl::StrSplit(list, ',');
  std::vector<ListedServer> servers;
  for (std::string address : words) {
    if (words.size() > 1) absl::StripAsciiWhitespace(&address);
    if (const absl::Status checked = GrpcTarget(address).status(); !checked.ok()) {
      // What follows a socket's path and is no address is likely the rest of that path.
      return SocketPathOf(list) && servers.size() == 1 && !address.empty()
                 ? GrpcTarget(list).status()
                 : checked;
    }
    const std::string host = HostOf(address);
    const bool is_name = !SocketPathOf(address) && host.find(':') == std::string::npos;
    const std::set<std::string> numbers = is_name ? AddressesOf(host) : std::set<std::string>();
    if (numbers.size() <= 1) {
      servers.push_back({address, complete});
      continue;
    }
    ClientOptions named = complete;
    if (AsksForTls(named.credentials) && named.credentials.tls_server_name.empty()) {
      named.credentials.tls_server_name = host;
    }
    for (const std::string& number : numbers) {
      servers.push_back({number + address.substr(host.size()), named});
    }
  }
  return servers;
}

}  // namespace sparsed
