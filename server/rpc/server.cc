#include "server/rpc/server.h"

#include <grpcpp/grpcpp.h>
#include <spdlog/spdlog.h>

#include <climits>

#include "kernels/core/periodic.h"
#include "kernels/core/text.h"
#include "proto/cpp/address.h"
#include "server/group/group.h"
#include "server/observe/metrics_page.h"
#include "server/observe/watchdog_scope.h"
#include "server/persist/random_token.h"
#include "server/rpc/frontend.h"
#include "server/rpc/metrics_server.h"
#include "server/rpc/service.h"

namespace sparsed {
namespace {

using std::chrono::milliseconds;

constexpr milliseconds kTaskPeriod(250);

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
  if (exposed == options.listen.end() && options.insecure && !authenticates) {
    spdlog::warn("INSECURE: every user of this host can read and delete objects");
  }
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
    : limits_(limits),
      host_regions_(limits.region_bytes),
      unread_(std::chrono::seconds(limits.stall_seconds)) {}

absl::StatusOr<std::unique_ptr<Server>> Server::Start(const ServerOptions& options,
                                                      const std::shared_ptr<Device>& device,
                                                      std::shared_ptr<Group> group) {
  for (const std::string& address : options.listen) {
    SPARSED_RETURN_IF_ERROR(GrpcTarget(address).status());
  }
  SPARSED_RETURN_IF_ERROR(CheckTlsFiles(options.tls));
  SPARSED_RETURN_IF_ERROR(CheckExposure(options));
  std::unique_ptr<Server> server(new Server(options.limits));
  server->group_ = std::move(group);
  SPARSED_ASSIGN_OR_RETURN(server->reclaimer_,
                           Reclaimer::Create(*device, options.host_memory_limit, server->group_));
  SPARSED_ASSIGN_OR_RETURN(
      server->namespaces_,
      Namespaces::Open(options.limits, server->reclaimer_, options.data_dir, server->group_.get()));
  SPARSED_ASSIGN_OR_RETURN(server->authenticator_,
                           Authenticator::Open(options.token_file, *server->namespaces_));
  if (!options.shared_socket.empty()) {
    SPARSED_ASSIGN_OR_RETURN(server->regions_,
                             RegionBroker::Open(options.shared_socket, server->host_regions_));
  }
  SPARSED_ASSIGN_OR_RETURN(server->executor_, Executor::Start(device, server->reclaimer_,
                                                              options.limits, options.executor));
  server->service_ = MakeService(
      {*device, *server->reclaimer_, *server->namespaces_,
       Responder(*server->authenticator_, *server->executor_, server->unread_, server->limits_),
       server->regions_.get(), IdOf(options)});
  SPARSED_RETURN_IF_ERROR(server->ServeMetrics(options, device));
  SPARSED_ASSIGN_OR_RETURN(server->frontend_, Frontend::Start(options, *server->service_));
  server->StartPeriodicTasks(options, device);
  server->KeepAwake();
  return server;
}

const std::vector<std::string>& Server::addresses() const { return frontend_->addresses(); }

absl::Status Server::ServeMetrics(const ServerOptions& options,
                                  const std::shared_ptr<Device>& device) {
  if (options.metrics_listen.empty()) return absl::OkStatus();
  const int64_t start_time = std::chrono::system_clock::to_time_t(std::chrono::system_clock::now());
  const auto page = [this, device, start_time] {
    observe::Snapshot now{.version = SPARSED_VERSION,
                          .backend = device->backend() == Backend::kCuda ? "cuda" : "cpu",
                          .device = device->name(),
                          .serving = executor_->CheckOpen().ok() && data_dir_present_,
                          .start_time = start_time,
                          .memory_limit = device->budget().limit(),
                          .memory_used = device->budget().used(),
                          .memory_peak = device->budget().peak(),
                          .object_bytes = reclaimer_->resident_bytes(),
                          .product_bytes = executor_->reclaimable_bytes(),
                          .host_memory_limit = reclaimer_->host().limit(),
                          .spilled_bytes = reclaimer_->host().used(),
                          .host_region_bytes = host_regions_.used(),
                          .spills = reclaimer_->spills(),
                          .returns = reclaimer_->returns(),
                          .queued_requests = executor_->queued(),
                          .queue_limit = limits_.queued_requests,
                          .damaged_files = namespaces_->damaged_files()};
    for (const Store* store : namespaces_->all()) {
      const Store::Counts counts = store->counts();
      now.namespaces.push_back({store->space(), counts.objects, counts.sessions, *store->usage()});
    }
    if (group_ != nullptr) {
      const auto [collectives, bytes_sent, seconds] = group_->ranks().traffic();
      now.group = {collectives, bytes_sent, seconds};
      for (const Ranks::Memory& memory : group_->ranks().memory()) {
        now.group.memory_used.push_back(memory.used);
      }
    }
    return observe::MetricsPage(now);
  };
  SPARSED_ASSIGN_OR_RETURN(metrics_, MetricsServer::Start(options.metrics_listen, page));
  spdlog::info("metrics on {}", Escaped(metrics_->address()));
  return absl::OkStatus();
}

// Each has a thread, since the disk or the device may hold up any of them.
void Server::StartPeriodicTasks(const ServerOptions& options,
                                const std::shared_ptr<Device>& device) {
  periodic_tasks_.push_back(Periodically(kTaskPeriod, [this] {
    executor_->Expire();
    size_t count = 0;
    for (Store* store : namespaces_->all()) count += store->Expire();
    if (count > 0) spdlog::info("{} leases ran out", count);
  }));
  periodic_tasks_.push_back(Periodically(kTaskPeriod, [this, device] {
    const WatchdogScope watch;
    absl::Status health = group_ == nullptr ? absl::OkStatus() : group_->Health();
    if (health.ok()) health = device->Health();
    if (!health.ok()) LoseDevice(std::string(health.message()));
  }));
  const auto last_outcome = std::make_shared<absl::Status>();
  periodic_tasks_.push_back(Periodically(2 * kTaskPeriod, [this, tls = options.tls, last_outcome] {
    authenticator_->Reload();
    const absl::Status outcome = CheckTlsFiles(tls);
    if (std::exchange(*last_outcome, outcome) == outcome || outcome.ok()) return;
    spdlog::error("new connections may fail: {}", std::string(outcome.message()));
  }));
  if (namespaces_->has_data_dir()) {
    periodic_tasks_.push_back(Periodically(kTaskPeriod, [this] { WatchDataDir(); }));
  }
  sweeper_ = Periodically(kTaskPeriod, [this] { unread_.Sweep(); });
}

// Calls go on without the directory, since what is in memory can still be fetched.
void Server::WatchDataDir() {
  const absl::Status status = namespaces_->CheckDataDir();
  if (data_dir_present_.exchange(status.ok()) == status.ok()) return;
  if (status.ok()) {
    spdlog::info("the data directory is back");
  } else {
    spdlog::error("{}", std::string(status.message()));
  }
  frontend_->SetServing(status.ok());
}

void Server::Drain(Clock::time_point deadline) {
  frontend_->StopServing();
  executor_->Stop(deadline);
}

bool Server::idle() const {
  const auto has_transfers = [](const Store* store) { return store->counts().transfers > 0; };
  return executor_->idle() && std::ranges::none_of(namespaces_->all(), has_transfers);
}

void Server::LoseDevice(std::string_view cause) {
  frontend_->StopServing();
  executor_->LoseDevice(cause);
}

// Each thread of gRPC 1.51's callback API sleeps for 100 ms after a second without an event, and a
// call that arrives while all are asleep waits. Only an event on their own queue keeps one awake,
// and the one way to put it there is a call.
void Server::KeepAwake() {
  const std::shared_ptr stub = v1::SparseService::NewStub(frontend_->InProcessChannel());
  periodic_tasks_.push_back(Periodically(kTaskPeriod, [this, stub] {
    grpc::ClientContext context;
    context.AddMetadata("authorization", authenticator_->own_authorization());
    v1::GetServerInfoResponse response;
    stub->GetServerInfo(&context, {}, &response);
  }));
}

Server::~Server() {
  periodic_tasks_.clear();
  if (frontend_ == nullptr) return;
  Drain(Clock::now());
  frontend_->Shutdown();
  sweeper_ = {};
  unread_.Sweep();
}

}  // namespace sparsed
