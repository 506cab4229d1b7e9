// The Unix socket over which a region's file descriptor travels, since a gRPC socket carries none.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "kernels/core/descriptor.h"

namespace sparsed {

inline constexpr size_t kTicketBytes = 32;

// Refuses a path at which another program listens, or that holds anything but a socket.
absl::Status CheckSocketIsFree(const std::string& path);

// Takes the place of a socket that a dead server left behind.
absl::StatusOr<Descriptor> ListenAt(const std::string& path);

// The server's answer to a good ticket.
bool SendDescriptor(const Descriptor& connection, const Descriptor& descriptor);

// The client's side of the exchange.
absl::StatusOr<Descriptor> RedeemTicket(const std::string& path, const std::string& ticket);

}  // namespace sparsed
