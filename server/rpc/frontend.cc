#include "server/rpc/frontend.h"

#include <grpcpp/grpcpp.h>
#include <grpcpp/resource_quota.h>

#include "proto/cpp/errors.h"
#include "proto/cpp/grpc_lifetime.h"
#include "server/observe/meters.h"
#include "server/rpc/reflection.h"
#include "sparsed/v1/service.grpc.pb.h"

namespace sparsed {
namespace {

constexpr std::chrono::seconds kShutdownGrace(2);
constexpr int kStreamsPerConnection = 1024;

void ConfigureForService(grpc::ServerBuilder& builder, const Limits& limits) {
  builder.SetMaxReceiveMessageSize(static_cast<int>(limits.message_bytes));
  // gRPC would inflate a message whole before it checks the size. ParseRequest stops at the limit.
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  // gRPC buffers requests before a handler sees them, so its own memory needs a bound too.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kStreamsPerConnection);
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(limits.queued_bytes + 16 * Limits().message_bytes));
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 30'000);
  // Pings find a client whose host has vanished, and so cancel its calls. Clients may ping too.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
}

// A refused connection gets little memory, and is closed after a few seconds.
void ConfigureForRefusals(grpc::ServerBuilder& builder) {
  builder.SetMaxReceiveMessageSize(4 << 10);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, 16);
  builder.SetResourceQuota(grpc::ResourceQuota().Resize(64 << 20));
  builder.AddChannelArgument(GRPC_ARG_SERVER_HANDSHAKE_TIMEOUT_MS, 10'000);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_MS, 10'000);
  builder.AddChannelArgument(GRPC_ARG_MAX_CONNECTION_AGE_GRACE_MS, 5'000);
}

class Refusals final : public grpc::CallbackGenericService {
  class Reactor final : public grpc::ServerGenericBidiReactor {
    void OnDone() override { delete this; }
  };

  grpc::ServerGenericBidiReactor* CreateReactor(
      grpc::GenericCallbackServerContext* context) override {
    observe::CountError(error_.reason());
    context->AddTrailingMetadata(kReasonMetadataKey, v1::ErrorReason_Name(error_.reason()));
    auto* reactor = new Reactor;
    reactor->Finish({static_cast<grpc::StatusCode>(error_.code()), error_.message()});
    return reactor;
  }

  const v1::Error error_ = ToMessage(LocalUsers::Refusal());
};

// Whether nothing else decides who gets in. A Unix socket has no TLS, and so no client certificate.
bool IsForLocalUsers(const Listener& listener, const ServerOptions& options) {
  return !options.insecure && options.token_file.empty() &&
         (listener.is_unix() || options.tls.client_ca.empty());
}

Acceptor::Destination AddDestination(grpc::ServerBuilder& builder,
                                     std::shared_ptr<grpc::ServerCredentials> credentials) {
  using Type = grpc::ServerBuilder::experimental_type::ExternalConnectionType;
  return builder.experimental().AddExternalConnectionAcceptor(Type::FROM_FD,
                                                              std::move(credentials));
}

}  // namespace

Frontend::Frontend()
    : reflection_(std::make_unique<Reflection>()), refusals_(std::make_unique<Refusals>()) {}

absl::StatusOr<std::unique_ptr<Frontend>> Frontend::Start(const ServerOptions& options,
                                                          grpc::Service& service) {
  NeverShutGrpcDown();
  grpc::EnableDefaultHealthCheckService(true);
  std::unique_ptr<Frontend> frontend(new Frontend);
  grpc::ServerBuilder admitted;
  ConfigureForService(admitted, options.limits);
  admitted.RegisterService(&service).RegisterCallbackGenericService(frontend->reflection_.get());
  grpc::ServerBuilder refused;
  ConfigureForRefusals(refused);
  refused.RegisterCallbackGenericService(frontend->refusals_.get());

  const auto plain = grpc::InsecureServerCredentials();
  const auto over_tcp = options.tls.certificate.empty() ? plain : TlsCredentials(options.tls);
  std::vector<grpc::ServerBuilder*> builders = {&admitted};
  std::vector<Acceptor::Route> routes;
  for (const std::string& address : options.listen) {
    SPARSED_ASSIGN_OR_RETURN(Listener listener, Listener::Open(address));
    frontend->addresses_.push_back(listener.address());
    const auto& credentials = listener.is_unix() ? plain : over_tcp;
    const bool checks = IsForLocalUsers(listener, options);
    if (checks) builders = {&admitted, &refused};
    routes.push_back({std::move(listener), AddDestination(admitted, credentials),
                      checks ? AddDestination(refused, credentials) : nullptr});
  }
  for (grpc::ServerBuilder* builder : builders) {
    std::unique_ptr<grpc::Server> server = builder->BuildAndStart();
    if (server == nullptr) return absl::InternalError("gRPC cannot start");
    server->GetHealthCheckService()->SetServingStatus(v1::SparseService::service_full_name(), true);
    frontend->servers_.push_back(std::move(server));
  }
  SPARSED_ASSIGN_OR_RETURN(frontend->acceptor_, Acceptor::Start(std::move(routes)));
  return frontend;
}

Frontend::~Frontend() = default;

void Frontend::Shutdown() {
  acceptor_.reset();
  const auto deadline = std::chrono::system_clock::now() + kShutdownGrace;
  for (const auto& server : servers_) server->Shutdown(deadline);
}

std::shared_ptr<grpc::Channel> Frontend::InProcessChannel() {
  return servers_.front()->InProcessChannel({});
}

void Frontend::SetServing(bool serving) {
  for (const auto& server : servers_) server->GetHealthCheckService()->SetServingStatus(serving);
}

void Frontend::StopServing() {
  for (const auto& server : servers_) server->GetHealthCheckService()->Shutdown();
}

}  // namespace sparsed
