// A running server: the store, the executor and gRPC, put together.
#pragma once

#include <atomic>
#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "server/rpc/authenticator.h"
#include "server/rpc/region_broker.h"
#include "server/rpc/tls.h"
#include "server/rpc/unread_replies.h"
#include "server/run/executor.h"

namespace grpc {
class Service;
}  // namespace grpc

namespace sparsed {

class Frontend;
class Group;
class MetricsServer;

struct ServerOptions {
  std::vector<std::string> listen;  // host:port or unix:PATH. Port 0 takes a free one.
  std::string shared_socket;        // Empty turns regions off.
  std::string data_dir;             // Empty turns persistence off.
  std::string token_file;           // Empty admits the server's own user, its group and root.
  std::string id;                   // Empty makes one of the host's name and the first address.
  std::string metrics_listen;       // host:port. Empty serves no metrics.
  TlsOptions tls;
  bool insecure = false;  // Allows other users and hosts in without TLS and authentication.
  int64_t host_memory_limit = 0;
  Limits limits;
  ExecutorOptions executor;
};

class Server {
 public:
  // With a `group`, it is that group's rank 0.
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       const std::shared_ptr<Device>& device,
                                                       std::shared_ptr<Group> group = nullptr);

  // Ends the batches that still run, gives their replies a moment, and cancels every other call.
  ~Server();

  // Fails the health check and refuses new work. What is under way may go on until `deadline`.
  void Drain(Clock::time_point deadline);
  // Whether no batch, upload or download is under way.
  bool idle() const;

  // Fails once the device is lost, as the health check and every call then do. The process must
  // exit without destroying this, since its threads may never return.
  absl::Status CheckDevice() const { return executor_->CheckDevice(); }
  void LoseDevice(std::string_view cause);

  // Logs how many named objects end with the process.
  void LogTransientNames() const { namespaces_->LogTransientNames(); }

  // As in the options, with the ports that were taken.
  const std::vector<std::string>& addresses() const;

 private:
  explicit Server(const Limits& limits);

  void StartPeriodicTasks(const ServerOptions& options, const std::shared_ptr<Device>& device);
  void WatchDataDir();
  void KeepAwake();
  absl::Status ServeMetrics(const ServerOptions& options, const std::shared_ptr<Device>& device);

  const Limits limits_;
  std::shared_ptr<Group> group_;
  MemoryBudget host_regions_;
  std::atomic<bool> data_dir_present_ = true;
  std::shared_ptr<Reclaimer> reclaimer_;
  std::unique_ptr<Namespaces> namespaces_;
  std::unique_ptr<Authenticator> authenticator_;
  UnreadReplies unread_;
  std::unique_ptr<RegionBroker> regions_;
  std::unique_ptr<Executor> executor_;
  std::unique_ptr<MetricsServer> metrics_;
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<Frontend> frontend_;
  std::vector<std::jthread> periodic_tasks_;
  std::jthread sweeper_;  // Of unread replies. It runs until gRPC has shut down.
};

}  // namespace sparsed
