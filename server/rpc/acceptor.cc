#include "server/rpc/acceptor.h"

#include <fcntl.h>
#include <grpcpp/server_builder.h>
#include <netinet/in.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <spdlog/spdlog.h>
#include <sys/eventfd.h>
#include <sys/resource.h>
#include <sys/socket.h>

#include <algorithm>
#include <cerrno>
#include <system_error>

namespace sparsed {
namespace {

constexpr std::chrono::seconds kQuietTime(10);
constexpr int kMaxRefused = 4096;
constexpr std::chrono::milliseconds kPauseAfterShortage(50);

// Each connection is moved to a descriptor number above a reserve. The kernel's limit then caps the
// connections, which we cannot count since gRPC closes them, and the low numbers stay free for
// files, regions and metrics.
struct DescriptorRanges {
  int limit;
  int first_tcp;
  int first_unix;    // Lower, so that probes still get in when TCP has taken all it may.
  int last_refused;  // Refused connections end here, so they cannot crowd out admitted ones.

  static DescriptorRanges Now() {
    rlimit limits{};
    getrlimit(RLIMIT_NOFILE, &limits);
    const int limit = static_cast<int>(std::min<rlim_t>(limits.rlim_cur, INT32_MAX));
    const int reserve = std::min(limit / 4, 1024);
    return {limit, reserve, reserve - reserve / 8,
            reserve + std::min((limit - reserve) / 2, kMaxRefused)};
  }
};

}  // namespace

void RaiseDescriptorLimit() {
  rlimit limits{};
  getrlimit(RLIMIT_NOFILE, &limits);
  limits.rlim_cur = limits.rlim_max;
  setrlimit(RLIMIT_NOFILE, &limits);
  // Grow the descriptor table now: once threads share it, growing it takes milliseconds.
  const Descriptor high(fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, DescriptorRanges::Now().first_tcp));
}

absl::StatusOr<std::unique_ptr<Acceptor>> Acceptor::Start(std::vector<Route> routes) {
  Descriptor stop_event(eventfd(0, EFD_CLOEXEC));
  if (!stop_event.valid()) return absl::ErrnoToStatus(errno, "cannot accept connections");
  return std::unique_ptr<Acceptor>(new Acceptor(std::move(routes), std::move(stop_event)));
}

Acceptor::Acceptor(std::vector<Route> routes, Descriptor stop_event)
    : routes_(std::move(routes)),
      stop_event_(std::move(stop_event)),
      thread_([this] { Serve(); }) {}

Acceptor::~Acceptor() { eventfd_write(stop_event_.get(), 1); }

void Acceptor::Serve() {
  std::vector<pollfd> watched = {{stop_event_.get(), POLLIN}};
  for (const Route& route : routes_) {
    for (const Descriptor& socket : route.listener.sockets()) {
      watched.push_back({socket.get(), POLLIN});
    }
  }
  while (watched.front().revents == 0) {
    if (poll(watched.data(), watched.size(), -1) < 0) {
      std::this_thread::sleep_for(kPauseAfterShortage);
      continue;
    }
    auto next = watched.begin();
    for (const Route& route : routes_) {
      for (const Descriptor& socket : route.listener.sockets()) {
        if ((++next)->revents != 0) Accept(socket, route);
      }
    }
  }
}

void Acceptor::Accept(const Descriptor& socket, const Route& route) {
  const Descriptor accepted(accept4(socket.get(), nullptr, nullptr, SOCK_NONBLOCK | SOCK_CLOEXEC));
  if (!accepted.valid()) {
    const int error = errno;
    if (error == EAGAIN || error == ECONNABORTED) return;
    // The connection waits in the backlog.
    Warn(quiet_about_shortage_,
         "cannot accept connections for now: " + std::generic_category().message(error));
    std::this_thread::sleep_for(kPauseAfterShortage);
    return;
  }
  const absl::Status admission = route.refused ? users_.Check(accepted) : absl::OkStatus();
  if (absl::IsAborted(admission)) return;
  if (!admission.ok()) {
    Warn(quiet_about_refusals_,
         fmt::format("refusing the calls of a connection: {} (see --tokens and --insecure)",
                     std::string(admission.message())));
  }

  const DescriptorRanges ranges = DescriptorRanges::Now();
  const bool is_unix = route.listener.is_unix();
  const int first = is_unix ? ranges.first_unix : ranges.first_tcp;
  const int moved = fcntl(accepted.get(), F_DUPFD_CLOEXEC, first);
  if (moved < 0) {
    Warn(quiet_about_shortage_,
         fmt::format("closing new connections: the limit of {} descriptors (ulimit -n) allows {}",
                     ranges.limit, ranges.limit - first));
    return;
  }
  if (!admission.ok() && moved > ranges.last_refused) {
    close(moved);
    return;
  }
  const int on = 1;
  if (!is_unix) setsockopt(moved, IPPROTO_TCP, TCP_NODELAY, &on, sizeof(on));
  grpc::experimental::ExternalConnectionAcceptor::NewConnectionParameters connection{
      .listener_fd = socket.get(), .fd = moved};
  (admission.ok() ? route.admitted : route.refused)->HandleNewConnection(&connection);
}

void Acceptor::Warn(Clock::time_point& quiet_until, const std::string& message) {
  if (Clock::now() < quiet_until) return;
  quiet_until = Clock::now() + kQuietTime;
  spdlog::warn("{}", message);
}

}  // namespace sparsed
