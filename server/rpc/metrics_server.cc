#include "server/rpc/metrics_server.h"

#include <poll.h>
#include <sys/eventfd.h>
#include <sys/socket.h>

#include <array>
#include <cerrno>
#include <list>
#include <vector>

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "proto/cpp/address.h"

namespace sparsed {
namespace {

// One more closes the oldest, so silent peers cannot keep a scraper out.
constexpr size_t kMaxConnections = 16;
constexpr size_t kMaxRequestBytes = 16 << 10;
constexpr std::chrono::seconds kConnectionTimeout(10);
constexpr int kTimeoutCheckMs = 1000;
constexpr std::chrono::milliseconds kShortagePause(50);

std::string HttpResponse(std::string_view status, std::string_view body) {
  return fmt::format(
      "HTTP/1.1 {}\r\nContent-Type: text/plain; version=0.0.4; charset=utf-8\r\n"
      "Content-Length: {}\r\nConnection: close\r\n\r\n{}",
      status, body.size(), body);
}

}  // namespace

absl::StatusOr<std::unique_ptr<MetricsServer>> MetricsServer::Start(
    const std::string& address, std::function<std::string()> page) {
  if (SocketPathOf(address) || !PortOf(address) || HostOf(address).empty()) {
    return Invalid("--metrics-listen takes host:port, not {}", Quoted(address));
  }
  absl::StatusOr<Listener> listener = Listener::Open(address, Listener::AnyIpv4::kIpv4Only);
  SPARSED_RETURN_IF_ERROR(WithContext(listener.status(), "--metrics-listen"));
  Descriptor stop_event(eventfd(0, EFD_CLOEXEC));
  if (!stop_event.valid()) return absl::ErrnoToStatus(errno, "cannot serve metrics");
  return std::unique_ptr<MetricsServer>(
      new MetricsServer(*std::move(listener), std::move(stop_event), std::move(page)));
}

MetricsServer::MetricsServer(Listener listener, Descriptor stop_event,
                             std::function<std::string()> page)
    : listener_(std::move(listener)),
      stop_event_(std::move(stop_event)),
      page_(std::move(page)),
      thread_([this] { Serve(); }) {}

MetricsServer::~MetricsServer() { eventfd_write(stop_event_.get(), 1); }

void MetricsServer::Serve() const {
  std::list<Connection> connections;
  while (true) {
    std::vector<pollfd> watched = {{stop_event_.get(), POLLIN}};
    for (const Descriptor& socket : listener_.sockets()) watched.push_back({socket.get(), POLLIN});
    for (const Connection& connection : connections) {
      watched.push_back({connection.socket.get(), POLLIN});
      if (!connection.unsent.empty()) watched.back().events = POLLOUT;
    }
    bool shortage =
        poll(watched.data(), watched.size(), connections.empty() ? -1 : kTimeoutCheckMs) < 0;
    if (watched.front().revents != 0) return;

    for (const Descriptor& socket : listener_.sockets()) {
      Descriptor accepted(accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
      if (!accepted.valid()) {
        shortage |= errno != EAGAIN && errno != ECONNABORTED;
        continue;
      }
      if (connections.size() == kMaxConnections) connections.pop_front();
      connections.push_back({std::move(accepted), Clock::now() + kConnectionTimeout});
    }
    connections.remove_if([&](Connection& connection) {
      return Advance(connection) || Clock::now() > connection.deadline;
    });
    if (shortage) std::this_thread::sleep_for(kShortagePause);
  }
}

bool MetricsServer::Advance(Connection& connection) const {
  auto& [socket, deadline, request, unsent] = connection;
  if (unsent.empty()) {
    std::array<char, kMaxRequestBytes> buffer{};
    const ssize_t got = recv(socket.get(), buffer.data(), kMaxRequestBytes - request.size(), 0);
    if (got <= 0) return got == 0 || errno != EAGAIN;
    request.append(buffer.data(), got);
    if (request.find("\r\n\r\n") == std::string::npos) return request.size() == kMaxRequestBytes;
    unsent = Answer(request);
  }
  const ssize_t sent = send(socket.get(), unsent.data(), unsent.size(), MSG_NOSIGNAL);
  if (sent < 0) return errno != EAGAIN;
  return unsent.erase(0, sent).empty();
}

std::string MetricsServer::Answer(std::string_view request) const {
  // METHOD PATH[?QUERY] VERSION
  const std::string_view method = request.substr(0, request.find(' '));
  if (method != "GET" && method != "HEAD") return HttpResponse("501 Not Implemented", "");
  const std::string_view target = request.substr(method.size() + 1);
  std::string response = target.substr(0, target.find_first_of(" ?")) == "/metrics"
                             ? HttpResponse("200 OK", page_())
                             : HttpResponse("404 Not Found", "The metrics are at /metrics.\n");
  if (method == "HEAD") response.resize(response.find("\r\n\r\n") + 4);
  return response;
}

}  // namespace sparsed
