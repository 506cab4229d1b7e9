// Accepts connections, within the limit on descriptors, and hands each to a gRPC server.
#pragma once

#include <memory>
#include <thread>
#include <vector>

#include "server/rpc/listener.h"
#include "server/rpc/local_users.h"

namespace grpc::experimental {
class ExternalConnectionAcceptor;
}  // namespace grpc::experimental

namespace sparsed {

// Raises the soft limit on descriptors to the hard one. Quickest before there is a second thread.
void RaiseDescriptorLimit();

class Acceptor {
 public:
  using Destination = std::unique_ptr<grpc::experimental::ExternalConnectionAcceptor>;

  struct Route {
    Listener listener;
    Destination admitted;
    Destination refused;  // For those who are not LocalUsers. Null admits everyone.
  };

  // The destinations' servers have started, and outlive this.
  static absl::StatusOr<std::unique_ptr<Acceptor>> Start(std::vector<Route> routes);
  ~Acceptor();

 private:
  Acceptor(std::vector<Route> routes, Descriptor stop_event);

  void Serve();
  void Accept(const Descriptor& socket, const Route& route);
  // Anyone can cause these warnings, so each is logged at most once in a while.
  static void Warn(Clock::time_point& quiet_until, const std::string& message);

  const std::vector<Route> routes_;
  const Descriptor stop_event_;
  LocalUsers users_;
  Clock::time_point quiet_about_shortage_;
  Clock::time_point quiet_about_refusals_;
  std::jthread thread_;
};

}  // namespace sparsed
