// A running server: the store, the executor and gRPC, put together.
#pragma once

#include <memory>
#include <string>
#include <thread>
#include <vector>

#include "server/exec/executor.h"
#include "server/rpc/region_desk.h"

namespace grpc {
class Server;
class Service;
}  // namespace grpc

namespace sparsed {

struct ServerOptions {
  std::vector<std::string> listen;  // host:port or unix:PATH. Port 0 takes a free one.
  std::string shared_socket;        // Empty turns regions off.
  Limits limits;
  ExecutorOptions executor;
};

class Server {
 public:
  static absl::StatusOr<std::unique_ptr<Server>> Start(const ServerOptions& options,
                                                       const std::shared_ptr<Device>& device);

  // Refuses new work, gives running calls two seconds to end, and cancels the rest.
  ~Server();

  // As in the options, with the ports that were taken.
  const std::vector<std::string>& addresses() const { return addresses_; }

 private:
  explicit Server(const Limits& limits);

  absl::Status Listen(const ServerOptions& options);
  void ExpireLeases();
  void KeepAwake();

  MemoryBudget host_regions_;
  Store store_;
  std::unique_ptr<RegionDesk> regions_;
  std::unique_ptr<Executor> executor_;
  std::unique_ptr<grpc::Service> service_;
  std::unique_ptr<grpc::Server> server_;
  std::vector<std::string> addresses_;
  std::vector<std::jthread> chores_;
};

}  // namespace sparsed
