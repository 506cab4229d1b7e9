#include "server/rpc/server.h"

#include <grpcpp/ext/proto_server_reflection_plugin.h>
#include <grpcpp/grpcpp.h>
#include <grpcpp/resource_quota.h>
#include <spdlog/spdlog.h>

#include <climits>

#include "kernels/core/periodic.h"
#include "kernels/core/text.h"
#include "proto/cpp/address.h"
#include "proto/cpp/grpc_lifetime.h"
#include "proto/cpp/side_socket.h"
#include "server/rpc/service.h"
#include "server/store/random_token.h"
#include "server/store/watch.h"

namespace sparsed {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kLastReplies(2000);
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

std::string IdOf(const ServerOptions& options) {
  if (!options.id.empty()) return Escaped(options.id);
  std::array<char, HOST_NAME_MAX + 1> host{};
  gethostname(host.data(), HOST_NAME_MAX);
  const std::string& address = options.listen.front();
  // A port that was chosen freely says nothing about the next start.
  const std::string place = address.ends_with(":0") ? RandomToken(1) : address;
  return Escaped(fmt::format("{}/{}", host.data(), place));
}

absl::Status CheckExposure(const ServerOptions& options) {
  const auto exposed = std::ranges::find_if_not(options.listen, IsLocal);
  const bool encrypts = !options.tls.certificate.empty();
  const bool authenticates = !options.token_file.empty() || !options.tls.client_ca.empty();
  if (exposed == options.listen.end() || (encrypts && authenticates)) return absl::OkStatus();
  const std::string risk = fmt::format(
      "other hosts can reach {}, and {}", Quoted(*exposed),
      authenticates ? "tokens and data travel in the clear" : "anyone can read and delete objects");
  if (!options.insecure) {
    return Invalid(
        "{}. Give --tls-cert and --tls-key with --tokens or --tls-client-ca, or say --insecure",
        risk);
  }
  spdlog::warn("INSECURE: {}", risk);
  return absl::OkStatus();
}

}  // namespace

Server::Server(const Limits& limits)
    : host_regions_(limits.region_bytes), unread_(std::chrono::seconds(limits.stall_seconds)) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      const std::shared_ptr<Device>& device) {
  for (const std::string& address : options.listen) {
    SPARSED_RETURN_IF_ERROR(GrpcTarget(address).status());
  }
  SPARSED_RETURN_IF_ERROR(CheckTlsFiles(options.tls));
  SPARSED_RETURN_IF_ERROR(CheckExposure(options));
  std::unique_ptr<Server> server(new Server(options.limits));
  SPARSED_ASSIGN_OR_RETURN(server->reclaimer_,
                           Reclaimer::Create(*device, options.host_memory_limit));
  SPARSED_ASSIGN_OR_RETURN(server->namespaces_,
                           Namespaces::Open(options.limits, server->reclaimer_, options.data_dir));
  SPARSED_ASSIGN_OR_RETURN(server->gate_, Gate::Open(options.token_file, *server->namespaces_));
  if (!options.shared_socket.empty()) {
    SPARSED_ASSIGN_OR_RETURN(server->regions_,
                             RegionDesk::Open(options.shared_socket, server->host_regions_));
  }
  SPARSED_ASSIGN_OR_RETURN(server->executor_, Executor::Start(device, server->reclaimer_,
                                                              options.limits, options.executor));
  server->service_ = MakeService({*device, *server->reclaimer_, *server->namespaces_,
                                  Responder(*server->gate_, *server->executor_, server->unread_),
                                  server->regions_.get(), IdOf(options)});
  SPARSED_RETURN_IF_ERROR(server->ServeMetrics(options, device));
  SPARSED_RETURN_IF_ERROR(server->Listen(options));
  server->StartChores(options, device);
  server->KeepAwake();
  return server;
}

absl::Status Server::Listen(const ServerOptions& options) {
  NeverShutGrpcDown();
  grpc::EnableDefaultHealthCheckService(true);
  grpc::reflection::InitProtoReflectionServerBuilderPlugin();
  grpc::ServerBuilder builder;
  Configure(builder, options.limits);
  builder.RegisterService(service_.get());
  const auto plain = grpc::InsecureServerCredentials();
  const auto over_tcp = options.tls.certificate.empty() ? plain : TlsCredentials(options.tls);
  std::vector<int> ports(options.listen.size());
  for (size_t i = 0; i < ports.size(); ++i) {
    // gRPC would unlink the socket of a running server, and take its place.
    const auto path = SocketPathOf(options.listen[i]);
    if (path) SPARSED_RETURN_IF_ERROR(CheckSocketIsFree(*path));
    SPARSED_ASSIGN_OR_RETURN(const std::string target, GrpcTarget(options.listen[i]));
    builder.AddListeningPort(target, path ? plain : over_tcp, &ports[i]);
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
    addresses_.push_back(SocketPathOf(address) ? address
                                               : fmt::format("{}:{}", HostOf(address), ports[i]));
  }
  return absl::OkStatus();
}

absl::Status Server::ServeMetrics(const ServerOptions& options,
                                  const std::shared_ptr<Device>& device) {
  if (options.metrics_listen.empty()) return absl::OkStatus();
  const auto read = [this, device, queue_limit = options.limits.queued_requests] {
    observe::Snapshot now{.version = SPARSED_VERSION,
                          .backend = device->backend() == Backend::kCuda ? "cuda" : "cpu",
                          .device = device->name(),
                          .serving = executor_->CheckOpen().ok(),
                          .memory_limit = device->budget().limit(),
                          .memory_used = device->budget().used(),
                          .object_bytes = reclaimer_->resident_bytes(),
                          .product_bytes = executor_->reclaimable_bytes(),
                          .host_memory_limit = reclaimer_->host().limit(),
                          .spilled_bytes = reclaimer_->host().used(),
                          .host_region_bytes = host_regions_.used(),
                          .spills = reclaimer_->spills(),
                          .returns = reclaimer_->returns(),
                          .queued_requests = executor_->queued(),
                          .queue_limit = queue_limit,
                          .damaged_files = namespaces_->damaged_files()};
    for (const Store* store : namespaces_->all()) {
      const Store::Counts counts = store->counts();
      now.namespaces.push_back({store->space(), counts.objects, counts.sessions, *store->usage()});
    }
    return now;
  };
  SPARSED_ASSIGN_OR_RETURN(exporter_, observe::Exporter::Start(options.metrics_listen, read));
  spdlog::info("metrics on {}", Escaped(exporter_->address()));
  return absl::OkStatus();
}

// Each has a thread, since the disk or the device may hold up any of them.
void Server::StartChores(const ServerOptions& options, const std::shared_ptr<Device>& device) {
  chores_.push_back(Periodically(kChorePeriod, [this] {
    executor_->Expire();
    size_t count = 0;
    for (Store* store : namespaces_->all()) count += store->Expire();
    if (count > 0) spdlog::info("{} leases ran out", count);
  }));
  chores_.push_back(Periodically(kChorePeriod, [this, device] {
    const Watch watch;
    if (const absl::Status health = device->Health(); !health.ok()) {
      LoseDevice(std::string(health.message()));
    }
  }));
  const auto last_outcome = std::make_shared<absl::Status>();
  chores_.push_back(Periodically(2 * kChorePeriod, [this, tls = options.tls, last_outcome] {
    gate_->Reload();
    const absl::Status outcome = CheckTlsFiles(tls);
    if (std::exchange(*last_outcome, outcome) == outcome || outcome.ok()) return;
    spdlog::error("new connections may fail: {}", std::string(outcome.message()));
  }));
  sweeper_ = Periodically(kChorePeriod, [this] { unread_.Sweep(); });
}

void Server::Drain(Clock::time_point deadline) {
  server_->GetHealthCheckService()->Shutdown();
  executor_->Stop(deadline);
}

bool Server::idle() const {
  const auto has_transfers = [](const Store* store) { return store->counts().transfers > 0; };
  return executor_->idle() && std::ranges::none_of(namespaces_->all(), has_transfers);
}

void Server::LoseDevice(std::string_view cause) {
  server_->GetHealthCheckService()->Shutdown();
  executor_->LoseDevice(cause);
}

// Each thread of gRPC 1.51's callback API sleeps for 100 ms after a second without an event, and a
// call that arrives while all are asleep waits. Only an event on their own queue keeps one awake,
// and the one way to put it there is a call.
void Server::KeepAwake() {
  const std::shared_ptr stub = v1::SparseService::NewStub(server_->InProcessChannel({}));
  chores_.push_back(Periodically(kChorePeriod, [this, stub] {
    grpc::ClientContext context;
    context.AddMetadata("authorization", gate_->own_authorization());
    v1::GetServerInfoResponse response;
    stub->GetServerInfo(&context, {}, &response);
  }));
}

Server::~Server() {
  chores_.clear();
  if (server_ == nullptr) return;
  Drain(Clock::now());
  server_->Shutdown(std::chrono::system_clock::now() + kLastReplies);
  sweeper_ = {};
  unread_.Sweep();
}

}  // namespace sparsed
