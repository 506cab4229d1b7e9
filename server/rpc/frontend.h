// Everything between the sockets and the service: connections, who is admitted, health, reflection.
#pragma once

#include <memory>
#include <string>
#include <vector>

#include "server/rpc/acceptor.h"
#include "server/rpc/server.h"

namespace grpc {
class CallbackGenericService;
class Channel;
class Server;
}  // namespace grpc

namespace sparsed {

// A connection that is not admitted goes to a second gRPC server, which answers health checks and
// refuses all else with the remedy. So no call pays for the check. Thread-safe.
class Frontend {
 public:
  // `service` outlives it.
  static absl::StatusOr<std::unique_ptr<Frontend>> Start(const ServerOptions& options,
                                                         grpc::Service& service);
  ~Frontend();

  // Stops accepting, gives the open calls a moment, and cancels them. For one thread.
  void Shutdown();

  // As in the options, with the ports that were taken.
  const std::vector<std::string>& addresses() const { return addresses_; }
  std::shared_ptr<grpc::Channel> InProcessChannel();

  // What health checks say, until StopServing.
  void SetServing(bool serving);
  void StopServing();

 private:
  Frontend();

  const std::unique_ptr<grpc::CallbackGenericService> reflection_;
  const std::unique_ptr<grpc::CallbackGenericService> refusals_;
  std::vector<std::unique_ptr<grpc::Server>> servers_;  // The service's is the first.
  std::unique_ptr<Acceptor> acceptor_;
  std::vector<std::string> addresses_;
};

}  // namespace sparsed
