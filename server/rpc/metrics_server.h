// Serves one page, /metrics, over plain HTTP to callers who need no token. cpp-httplib buffers a
// header of any length, and Debian's build of prometheus-cpp's own server has thread stacks too
// small for the thread-local storage of NVIDIA's libraries.
#pragma once

#include <functional>
#include <memory>
#include <string>
#include <thread>

#include "server/objects/leases.h"
#include "server/rpc/listener.h"

namespace sparsed {

// One thread, and one request for each connection. The number of connections, the size of a request
// and the time that it may take are all bounded.
class MetricsServer {
 public:
  // `address` is host:port, and port 0 takes a free one. `page` is called on the server's thread.
  static absl::StatusOr<std::unique_ptr<MetricsServer>> Start(const std::string& address,
                                                              std::function<std::string()> page);
  ~MetricsServer();

  // With the port that was taken.
  const std::string& address() const { return listener_.address(); }

 private:
  struct Connection {
    Descriptor socket;
    Clock::time_point deadline;
    std::string request;
    std::string unsent;  // Of the response. Empty until the request has arrived.
  };

  MetricsServer(Listener listener, Descriptor stop_event, std::function<std::string()> page);

  void Serve() const;
  // Reads and writes what it can without waiting. Returns whether the connection has ended.
  bool Advance(Connection& connection) const;
  std::string Answer(std::string_view request) const;

  const Listener listener_;
  const Descriptor stop_event_;
  const std::function<std::string()> page_;
  std::jthread thread_;
};

}  // namespace sparsed
