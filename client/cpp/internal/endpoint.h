// The way to one server: its address, the encryption and the token.
#pragma once

#include <grpcpp/channel.h>
#include <grpcpp/security/credentials.h>

#include <memory>
#include <mutex>
#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"

namespace sparsed {

bool AsksForTls(const Credentials& given);

// Thread-safe.
class Endpoint {
 public:
  // Takes `credentials` as they are, without the environment. Refuses to send a token unencrypted
  // beyond this host.
  static absl::StatusOr<std::unique_ptr<Endpoint>> Create(const std::string& address,
                                                          const Credentials& credentials);

  // Each has a connection of its own.
  std::shared_ptr<grpc::Channel> NewChannel() const;

  // Empty if there is none.
  std::string token() const;
  // Reads the token file again, and returns whether there is now another token than `refused`.
  bool ReplaceToken(const std::string& refused);

  // For a call that gRPC failed as UNAVAILABLE: its words, and what is likely wrong.
  std::string Unreachable(const std::string& details) const;

 private:
  Endpoint() = default;

  std::string address_;
  std::string target_;
  bool tls_ = false;
  Credentials given_;
  std::shared_ptr<grpc::ChannelCredentials> transport_;

  mutable std::mutex mutex_;
  std::string token_;
};

}  // namespace sparsed
