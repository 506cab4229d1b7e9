// The credentials of the server's listeners.
#pragma once

#include <memory>
#include <string>

#include "absl/status/statusor.h"

namespace grpc {
class ServerCredentials;
}  // namespace grpc

namespace sparsed {

// Paths of PEM files.
struct TlsOptions {
  std::string certificate;  // Empty turns TLS off.
  std::string key;
  std::string client_ca;  // If set, a client needs a certificate from one of these authorities.
};

// gRPC does not check the files: with wrong ones it starts, and then fails every handshake.
absl::Status CheckTlsFiles(const TlsOptions& options);

// They follow the files within a second or two. Open connections keep what they began with.
std::shared_ptr<grpc::ServerCredentials> TlsCredentials(const TlsOptions& options);

}  // namespace sparsed
