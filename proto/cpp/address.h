// The addresses that users type: host:port or unix:PATH.
#pragma once

#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace sparsed {

// None for host:port.
std::optional<std::string> SocketPathOf(const std::string& address);

// Checks an address, and writes it as gRPC reads it.
absl::StatusOr<std::string> GrpcTarget(const std::string& address);

}  // namespace sparsed
