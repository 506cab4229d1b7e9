// A listening socket. gRPC's own never accepts again once the descriptors have run out, and does
// not show who has connected.
#pragma once

#include <string>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/descriptor.h"

namespace sparsed {

class Listener {
 public:
  // What the host 0.0.0.0 stands for. To gRPC it is the same as [::]: IPv6 and IPv4, or IPv4 on a
  // machine that has no other.
  enum class AnyIpv4 { kDualStack, kIpv4Only };

  // `address` is host:port or unix:PATH. Port 0 takes a free one.
  static absl::StatusOr<Listener> Open(const std::string& address,
                                       AnyIpv4 any_ipv4 = AnyIpv4::kDualStack);

  Listener(Listener&&) = default;
  // Removes a Unix socket's file.
  ~Listener();

  // With the port that was taken.
  const std::string& address() const { return address_; }
  bool is_unix() const;
  // They do not block. There is one for each address of the host's name.
  const std::vector<Descriptor>& sockets() const { return sockets_; }

 private:
  Listener(std::string address, std::vector<Descriptor> sockets)
      : address_(std::move(address)), sockets_(std::move(sockets)) {}

  std::string address_;
  std::vector<Descriptor> sockets_;
};

}  // namespace sparsed
