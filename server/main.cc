// sparsed: the server.
#include <fcntl.h>
#include <spdlog/spdlog.h>

#include <csignal>

#include "absl/synchronization/mutex.h"
#include "kernels/core/parallel.h"
#include "kernels/core/periodic.h"
#include "kernels/core/text.h"
#include "kernels/ops/open_device.h"
#include "server/flags.h"
#include "server/group_start.h"
#include "server/memory/host_analysis.h"
#include "server/observe/log.h"
#include "server/observe/watchdog_scope.h"
#include "server/rpc/acceptor.h"
#include "server/rpc/grpc_log.h"

namespace sparsed {
namespace {

using std::chrono::seconds;

// From a fatal error to the exit: time for replies to leave, and for a probe to see the health.
constexpr seconds kFatalExitDelay(2);
// From the end of a drain to an exit without cleaning up.
constexpr seconds kMaxShutdownTime(8);
constexpr timespec kSupervisionPeriod = {.tv_nsec = 50'000'000};

absl::StatusOr<std::shared_ptr<Device>> ChooseDevice(const Arguments& arguments) {
  DeviceOptions options{Backend::kCuda, static_cast<int>(arguments.device), arguments.memory_limit};
  if (arguments.backend != "cpu") {
    auto gpu = OpenDevice(options);
    if (gpu.ok()) return gpu;
    if (arguments.backend == "cuda" || !absl::IsNotFound(gpu.status())) {
      return WithContext(gpu.status(), "cannot use the GPU");
    }
    spdlog::warn("NO GPU ({}): running on the CPU, which is far slower",
                 std::string(gpu.status().message()));
  }
  options.backend = Backend::kCpu;
  return OpenDevice(options);
}

void ChooseDefaults(Arguments& arguments, Backend backend) {
  const bool gpu = backend == Backend::kCuda;
  int64_t& host_limit = arguments.server.host_memory_limit;
  if (host_limit == Arguments::kByBackend) host_limit = gpu ? HostMemoryBytes() / 4 : 0;
  if (arguments.factor_memory_limit >= 0) HostAnalysis::SetLimit(arguments.factor_memory_limit);
  // On the CPU a sound kernel may take hours.
  int64_t& watchdog = arguments.watchdog_seconds;
  if (watchdog == Arguments::kByBackend) watchdog = gpu ? 600 : 0;
}

// Runs no destructor: they would wait for threads that may never return. What was persistent is on
// disk, and a call that is still open fails with UNAVAILABLE as its connection closes.
[[noreturn]] void Abandon() { std::_Exit(1); }

absl::Status CheckWatchdog(seconds watchdog) {
  if (watchdog == seconds::zero() || WatchdogScope::Longest() <= watchdog) return absl::OkStatus();
  return absl::UnavailableError(
      fmt::format("a kernel has run for {} s (--watchdog-seconds)", watchdog.count()));
}

// Waits for a signal, which it returns, or else until `done`. Exits if the device is lost or hangs.
int Supervise(Server& server, const sigset_t& signals, seconds watchdog,
              absl::FunctionRef<bool()> done) {
  while (true) {
    if (const absl::Status hung = CheckWatchdog(watchdog); !hung.ok()) {
      server.LoseDevice(std::string(hung.message()));
    }
    if (const absl::Status health = server.CheckDevice(); !health.ok()) {
      server.Drain(Clock::now());
      spdlog::critical("{}", std::string(health.message()));
      std::thread([&server] { server.LogTransientNames(); }).detach();  // It may never get a lock.
      std::this_thread::sleep_for(kFatalExitDelay);
      Abandon();
    }
    if (done()) return 0;
    if (const int received = sigtimedwait(&signals, nullptr, &kSupervisionPeriod); received > 0)
      return received;
  }
}

// What a rank but the first does until the group stops. It has nothing to clean up.
[[noreturn]] void Follow(JoinedGroup& joined, Device& device, const sigset_t& signals,
                         seconds watchdog) {
  while (true) {
    absl::Status health = joined.group->Health();
    health.Update(device.Health());
    health.Update(CheckWatchdog(watchdog));
    if (joined.group->stopped()) std::_Exit(0);
    if (!health.ok()) {
      spdlog::critical("rank {} is exiting: {}", joined.membership->rank(),
                       std::string(health.message()));
      Abandon();
    }
    if (sigtimedwait(&signals, nullptr, &kSupervisionPeriod) > 0) joined.membership->AskToStop();
  }
}

// Until a signal, or a wish of another rank.
absl::Status Lead(const Arguments& arguments, const std::shared_ptr<Device>& device,
                  const JoinedGroup& joined, const sigset_t& signals, Descriptor ready) {
  SPARSED_ASSIGN_OR_RETURN(auto server, Server::Start(arguments.server, device, joined.group));
  spdlog::info(
      "sparsed {} on {} with {} of memory{}", SPARSED_VERSION, device->name(),
      FormatBytes(device->budget().limit()),
      joined.group == nullptr ? "" : fmt::format(", as rank 0 of {}", arguments.group.size));
  for (const std::string& address : server->addresses()) {
    spdlog::info("listening on {}", Escaped(address));
    if (ready.valid()) dprintf(ready.get(), "%s\n", address.c_str());
  }
  ready = {};

  const seconds watchdog(arguments.watchdog_seconds);
  const int received = Supervise(*server, signals, watchdog, [&] {
    return joined.membership != nullptr && joined.membership->is_asked_to_stop();
  });
  spdlog::info("stopping on {}", received == 0         ? "a signal to another rank"
                                 : received == SIGTERM ? "SIGTERM"
                                                       : "SIGINT");
  const Clock::time_point deadline = Clock::now() + seconds(arguments.drain_seconds);
  server->Drain(deadline);
  Supervise(*server, signals, watchdog, [&] { return server->idle() || Clock::now() >= deadline; });
  const std::jthread forced_exit = Periodically(kMaxShutdownTime, [idle = server->idle()] {
    if (idle) {
      spdlog::warn("all work has ended; exiting without waiting longer for connections to close");
      std::_Exit(0);
    }
    spdlog::critical("exiting with work that would not stop");
    Abandon();
  });
  server->LogTransientNames();
  server.reset();
  return joined.group == nullptr ? absl::OkStatus() : joined.group->Stop();
}

absl::Status Serve(Arguments arguments) {
  // Threads inherit the mask, so blocking these first leaves them all to this one.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);
  std::signal(SIGXFSZ, SIG_IGN);  // A file past its limit is then a full disk.

  SPARSED_RETURN_IF_ERROR(ResolveGroupFlags(arguments));
  const bool leads = arguments.group.rank == 0;
  Descriptor ready(leads ? static_cast<int>(arguments.ready_fd) : -1);
  // Otherwise gRPC would take that number for a descriptor of its own.
  if (ready.valid() && fcntl(ready.get(), F_SETFD, FD_CLOEXEC) < 0)
    return Invalid("--ready-fd {} is not open", ready.get());
  RaiseDescriptorLimit();
  SetCoreCount(arguments.threads);
  SPARSED_ASSIGN_OR_RETURN(const auto device, ChooseDevice(arguments));
  ChooseDefaults(arguments, device->backend());
  JoinedGroup joined;
  if (arguments.group.size == 1)
    return Lead(arguments, device, joined, stop_signals, std::move(ready));

  absl::Status status = JoinGroup(arguments, device, stop_signals, joined);
  if (status.ok() && !leads)
    Follow(joined, *device, stop_signals, seconds(arguments.watchdog_seconds));
  if (status.ok()) status = Lead(arguments, device, joined, stop_signals, std::move(ready));
  if (status.ok()) return status;
  spdlog::critical("{}", std::string(status.message()));
  if (joined.group == nullptr) joined.membership.reset();  // Tells those who have joined why.
  Abandon();
}

}  // namespace
}  // namespace sparsed

int main(int argc, char** argv) {
  // Debian builds Abseil with this on, where it costs every lock in gRPC.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  const auto parsed = sparsed::ParseFlags(argc, argv);
  const auto* arguments = std::get_if<sparsed::Arguments>(&parsed);
  if (arguments == nullptr) return *std::get_if<int>(&parsed);
  using sparsed::observe::LogFormat;
  sparsed::observe::StartLog(arguments->log_format == "json" ? LogFormat::kJson : LogFormat::kText);
  sparsed::AdoptGrpcLog();
  spdlog::set_level(spdlog::level::from_str(arguments->log_level));
  const absl::Status status = sparsed::Serve(*arguments);
  if (!status.ok()) spdlog::critical("{}", std::string(status.message()));
  return status.ok() ? 0 : 1;
}
