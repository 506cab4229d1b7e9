#include "client/cpp/internal/endpoint.h"

#include <filesystem>

#include "absl/strings/ascii.h"
#include "absl/strings/match.h"
#include "client/cpp/internal/credential_files.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "proto/cpp/address.h"
#include "proto/cpp/grpc_lifetime.h"

namespace sparsed {
namespace {

// gRPC tells why a connection failed in words alone, and they differ between its versions.
const char* LikelyCause(const std::string& details, bool tls, bool has_certificate) {
  const auto says = [&](const auto&... words) {
    return (absl::StrContains(absl::AsciiStrToLower(details), words) || ...);
  };
  if (!says("failed to connect")) return nullptr;
  const bool hung_up = says("socket closed", "reset by peer", "broken pipe", "end of tcp stream");
  if (!tls) return hung_up ? "if the server uses TLS, give --tls or --ca-cert" : nullptr;
  if (says("peer name", "hostname verification")) {
    return "the server's certificate is for another name: give that as --tls-server-name";
  }
  if (says("verify failed", "verify_failed")) {
    return "the server's certificate has expired, or its issuer is not trusted: see --ca-cert";
  }
  if (says("wrong version", "wrong_version")) return "the server does not seem to use TLS";
  if (!hung_up && !says("handshake", "ssl", "tsi_")) return nullptr;
  return has_certificate
             ? "the server may not accept this client certificate, or may not use TLS"
             : "the server may want a client certificate (--client-cert), or may not use TLS";
}

}  // namespace

bool AsksForTls(const Credentials& given) {
  return given.tls == true || !given.ca_cert.empty() || !given.client_cert.empty() ||
         !given.client_key.empty() || !given.tls_server_name.empty();
}

absl::StatusOr<std::unique_ptr<Endpoint>> Endpoint::Create(const std::string& address,
                                                           const Credentials& credentials) {
  NeverShutGrpcDown();
  std::unique_ptr<Endpoint> endpoint(new Endpoint);
  endpoint->address_ = address;
  endpoint->given_ = credentials;
  SPARSED_ASSIGN_OR_RETURN(endpoint->target_, GrpcTarget(address));
  endpoint->tls_ = !SocketPathOf(address) && AsksForTls(credentials);
  if (endpoint->tls_) {
    SPARSED_ASSIGN_OR_RETURN(const auto pem, ReadTlsFiles(credentials));
    endpoint->transport_ = grpc::SslCredentials(pem);
  } else {
    endpoint->transport_ = grpc::InsecureChannelCredentials();
  }

  if (credentials.token.empty() && credentials.token_file.empty()) return endpoint;
  if (!credentials.token.empty() && !credentials.token_file.empty()) {
    return Invalid("give a token or a token file, not both");
  }
  SPARSED_ASSIGN_OR_RETURN(endpoint->token_, credentials.token.empty()
                                                 ? ReadToken(credentials.token_file)
                                                 : CleanToken(credentials.token, "the token"));
  if (endpoint->tls_ || IsLocal(address) || credentials.insecure == true) return endpoint;
  return Invalid(
      "the token would travel unencrypted to {}: use TLS (--tls or --ca-cert), or allow that with "
      "--insecure or SPARSED_CLIENT_INSECURE=1",
      Escaped(address));
}

std::shared_ptr<grpc::Channel> Endpoint::NewChannel() const {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // The server bounds its replies.
  // Otherwise channels to one address share a connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A proxy that is set up for the web cannot reach a server on this host or in this cluster.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Pings end a call to a server whose host has vanished, and keep a firewall from dropping an idle
  // connection. The server allows one every 5 s.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 30'000);
  arguments.SetInt(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  // By default gRPC takes up to two minutes to find a server that is back, perhaps at a new
  // address.
  arguments.SetInt(GRPC_ARG_INITIAL_RECONNECT_BACKOFF_MS, 100);
  arguments.SetInt(GRPC_ARG_MAX_RECONNECT_BACKOFF_MS, 1000);
  arguments.SetInt(GRPC_ARG_DNS_MIN_TIME_BETWEEN_RESOLUTIONS_MS, 1000);
  if (tls_ && !given_.tls_server_name.empty()) {
    arguments.SetSslTargetNameOverride(given_.tls_server_name);
  }
  return grpc::CreateCustomChannel(target_, transport_, arguments);
}

std::string Endpoint::token() const {
  const std::lock_guard lock(mutex_);
  return token_;
}

bool Endpoint::ReplaceToken(const std::string& refused) {
  std::error_code gone;  // A pipe cannot be read twice.
  if (!std::filesystem::is_regular_file(given_.token_file, gone)) return false;
  const std::lock_guard lock(mutex_);
  token_ = ReadToken(given_.token_file).value_or(token_);
  return token_ != refused;
}

std::string Endpoint::Unreachable(const std::string& details) const {
  std::string message = fmt::format("cannot reach sparsed at {}: {}", Escaped(address_), details);
  if (SocketPathOf(address_)) return message;
  const char* cause = LikelyCause(details, tls_, !given_.client_cert.empty());
  return cause == nullptr ? message : message + "; " + cause;
}

}  // namespace sparsed
