// The addresses that users type: host:port or unix:PATH.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/statusor.h"

namespace sparsed {

// None for host:port.
std::optional<std::string> SocketPathOf(const std::string& address);

// Of host:port. The host of IPv6 keeps its brackets, and a port that is not one is none.
std::string HostOf(const std::string& address);
std::optional<uint16_t> PortOf(const std::string& address);

// Whether it is a socket or loopback by its spelling alone: what a name resolves to may change.
bool IsLocal(const std::string& address);

// Checks an address, and writes it as gRPC reads it.
absl::StatusOr<std::string> GrpcTarget(const std::string& address);

}  // namespace sparsed
