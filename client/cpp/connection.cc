#include "client/cpp/connection.h"

#include <grpcpp/create_channel.h>

#include "kernels/core/periodic.h"
#include "proto/cpp/address.h"
#include "proto/cpp/errors.h"

namespace sparsed {

Connection::Connection(std::string address, const std::string& target, const ClientOptions& options)
    : address_(std::move(address)), options_(options) {
  grpc::ChannelArguments arguments;
  arguments.SetMaxReceiveMessageSize(-1);  // The server bounds its replies.
  // Otherwise channels to one address share a connection.
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  // A proxy that is set up for the web cannot reach a server on this host or in this cluster.
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  // Pings end a call to a server whose host has vanished.
  arguments.SetInt(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  arguments.SetInt(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  for (int i = 0; i < kChannels; ++i) {
    channels_.push_back(
        grpc::CreateCustomChannel(target, grpc::InsecureChannelCredentials(), arguments));
  }
  stub_ = v1::SparseService::NewStub(channels_.front());
}

absl::StatusOr<std::shared_ptr<Connection>> Connection::Open(const std::string& address,
                                                             const ClientOptions& options) {
  SPARSED_ASSIGN_OR_RETURN(const std::string target, GrpcTarget(address));
  std::shared_ptr<Connection> connection(new Connection(address, target, options));
  auto server = connection->Call(&Stub::GetServerInfo, {}, {.timeout = std::chrono::seconds(30)});
  if (!server.ok()) return server.status();
  connection->server_ = *std::move(server);
  return connection;
}

Connection::~Connection() {
  renewer_ = {};
  CloseSession();
}

void Connection::CloseSession() {
  v1::CloseSessionRequest request;
  {
    const std::lock_guard lock(mutex_);
    request.set_session(std::exchange(session_, ""));
  }
  if (!request.session().empty()) Tell(&Stub::CloseSession, request);
}

std::string Connection::CurrentSession() {
  const std::lock_guard lock(mutex_);
  return session_;
}

absl::StatusOr<std::string> Connection::Session() {
  const std::lock_guard opening(opening_);
  if (std::string session = CurrentSession(); !session.empty()) return session;
  v1::OpenSessionRequest request;
  request.set_lease_seconds(static_cast<int>(options_.lease.count()));
  SPARSED_ASSIGN_OR_RETURN(const auto opened, Call(&Stub::OpenSession, request));
  if (!renewer_.joinable()) {
    const std::chrono::milliseconds lease = std::chrono::seconds(opened.lease_seconds());
    renewer_ = Periodically(lease / 3, [this] { Renew(); });
  }
  const std::lock_guard lock(mutex_);
  return session_ = opened.session();
}

void Connection::Renew() {
  v1::KeepAliveRequest request;
  request.set_session(CurrentSession());
  if (!request.session().empty()) Tell(&Stub::KeepAlive, request);
}

absl::Status Connection::Outcome(const grpc::Status& status, const grpc::ClientContext& context) {
  if (status.ok()) return absl::OkStatus();
  v1::ErrorReason reason = v1::ERROR_REASON_UNSPECIFIED;
  const auto& trailers = context.GetServerTrailingMetadata();
  if (const auto found = trailers.find(kReasonMetadataKey); found != trailers.end()) {
    v1::ErrorReason_Parse(std::string(found->second.begin(), found->second.end()), &reason);
  }
  v1::Error error;
  error.set_code(status.error_code());
  error.set_reason(reason);
  error.set_message(status.error_message());
  if (reason == v1::ERROR_REASON_UNSPECIFIED && status.error_code() == grpc::UNAVAILABLE) {
    error.set_message(
        fmt::format("cannot reach sparsed at {}: {}", Escaped(address_), error.message()));
  }
  // The message names the session that was lost, which may be an earlier one than the current.
  if (const std::lock_guard lock(mutex_);
      reason == v1::ERROR_REASON_SESSION_NOT_FOUND &&
      error.message().find(Quoted(session_)) != std::string::npos) {
    session_.clear();
  }
  return FromMessage(error);
}

}  // namespace sparsed
