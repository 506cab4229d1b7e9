// Reads a list of servers.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"

namespace sparsed {

struct ListedServer {
  std::string address;
  // With what the environment adds, and the name that this server's certificate is for.
  ClientOptions options;
};

// `list` has addresses with commas between them. A host with several addresses stands for a server
// at each: its IPv4 addresses, or else its IPv6 ones. Any other address stays as it is written.
absl::StatusOr<std::vector<ListedServer>> ListServers(const std::string& list,
                                                      const ClientOptions& options);

}  // namespace sparsed
