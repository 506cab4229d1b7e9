#include "server/rpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/resource_quota.h>
#include <spdlog/spdlog.h>

#include "kernels/core/periodic.h"
#include "kernels/core/text.h"
#include "proto/cpp/address.h"
#include "proto/cpp/side_socket.h"
#include "server/rpc/service.h"

namespace sparsed {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kGrace(2000);
constexpr milliseconds kChorePeriod(250);
constexpr int kStreamsPerConnection = 1024;

void Configure(grpc::ServerBuilder& builder, const Limits& limits) {
  // With SO_REUSEPORT, a second server would silently share the port.
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.SetMaxReceiveMessageSize(static_cast<int>(limits.message_bytes));
  // gRPC buffers requests before a handler sees them, so its own memory needs a bound too.
  builder.AddChannelArgument(GRPC_ARG_MAX_CONCURRENT_STREAMS, kStreamsPerConnection);
  builder.SetResourceQuota(
      grpc::ResourceQuota().Resize(limits.queued_bytes + 16 * Limits().message_bytes));
  // Pings find a client whose host has vanished, and so cancel its calls. Clients may ping too.
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_TIME_MS, 60'000);
  builder.AddChannelArgument(GRPC_ARG_KEEPALIVE_PERMIT_WITHOUT_CALLS, 1);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MAX_PINGS_WITHOUT_DATA, 0);
  builder.AddChannelArgument(GRPC_ARG_HTTP2_MIN_RECV_PING_INTERVAL_WITHOUT_DATA_MS, 5'000);
}

}  // namespace

Server::Server(const Limits& limits) : host_regions_(limits.region_bytes), store_(limits) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      const std::shared_ptr<Device>& device) {
  std::unique_ptr<Server> server(new Server(options.limits));
  if (!options.shared_socket.empty()) {
    SPARSED_ASSIGN_OR_RETURN(server->regions_,
                             RegionDesk::Open(options.shared_socket, server->host_regions_));
  }
  SPARSED_ASSIGN_OR_RETURN(server->executor_,
                           Executor::Start(device, server->store_, options.executor));
  server->service_ =
      MakeService(*device, server->store_, *server->executor_, server->regions_.get());
  SPARSED_RETURN_IF_ERROR(server->Listen(options));
  server->ExpireLeases();
  server->KeepAwake();
  return server;
}

absl::Status Server::Listen(const ServerOptions& options) {
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  Configure(builder, options.limits);
  builder.RegisterService(service_.get());
  std::vector<int> ports(options.listen.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    // gRPC would unlink the socket of a running server, and take its place.
    if (const auto path = SocketPathOf(options.listen[i]))
      SPARSED_RETURN_IF_ERROR(CheckSocketIsFree(*path));
    SPARSED_ASSIGN_OR_RETURN(const std::string target, GrpcTarget(options.listen[i]));
    builder.AddListeningPort(target, grpc::InsecureServerCredentials(), &ports[i]);
  }
  server_ = builder.BuildAndStart();
  if (server_ == nullptr) {
    return absl::UnavailableError(
        fmt::format("cannot listen on {}: an address is in use or is not this machine's, or a "
                    "socket's folder is missing",
                    options.listen));
  }
  server_->GetHealthCheckService()->SetServingStatus(v1::SparseService::service_full_name(), true);
  for (size_t i = 0; i < ports.size(); ++i) {
    const std::string& address = options.listen[i];
    addresses_.push_back(
        SocketPathOf(address)
            ? address
            : fmt::format("{}:{}", address.substr(0, address.rfind(':')), ports[i]));
  }
  return absl::OkStatus();
}

void Server::ExpireLeases() {
  chores_.push_back(Periodically(kChorePeriod, [this] {
    executor_->Expire();
    if (const size_t count = store_.Expire()) spdlog::info("{} leases ran out", count);
  }));
}

// Each thread of gRPC 1.51's callback API sleeps for 100 ms after a second without an event, and a
// call that arrives while all are asleep waits. Only an event on their own queue keeps one awake,
// and the one way to put it there is a call.
void Server::KeepAwake() {
  const std::shared_ptr stub = v1::SparseService::NewStub(server_->InProcessChannel({}));
  chores_.push_back(Periodically(kChorePeriod, [stub] {
    grpc::ClientContext context;
    v1::GetServerInfoResponse response;
    stub->GetServerInfo(&context, {}, &response);
  }));
}

Server::~Server() {
  chores_.clear();
  if (server_ == nullptr) return;
  server_->GetHealthCheckService()->Shutdown();
  executor_->Stop(Clock::now() + kGrace);
  // The executor's deadline comes first, so that a stopped batch is told why.
  server_->Shutdown(std::chrono::system_clock::now() + kGrace + kChorePeriod);
}

}  // namespace sparsed
