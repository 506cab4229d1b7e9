// sparsed: the server.
#include <fcntl.h>
#include <spdlog/sinks/stdout_color_sinks.h>
#include <spdlog/spdlog.h>

#include <CLI/CLI.hpp>
#include <charconv>
#include <cmath>
#include <csignal>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "absl/synchronization/mutex.h"
#include "kernels/core/text.h"
#include "kernels/ops/open_device.h"
#include "server/rpc/server.h"

namespace sparsed {
namespace {

struct Arguments {
  ServerOptions server{.listen = {"127.0.0.1:7770"}};
  std::string backend = "auto";
  int64_t device = 0;
  int64_t memory_limit = 0;
  std::string coalescing = "on";
  std::string log_level = "info";
  int64_t ready_fd = -1;
};

// In decimal. A size may have a fraction and a unit.
std::optional<double> ParseNumber(const std::string& text, bool is_size) {
  double number = 0;
  const auto [rest, error] =
      std::from_chars(text.data(), text.data() + text.size(), number, std::chars_format::fixed);
  if (error != std::errc()) return std::nullopt;
  if (!is_size)
    return *rest == 0 && number == std::floor(number) ? std::optional(number) : std::nullopt;
  std::string unit = std::string("1 ") + rest;
  try {
    CLI::AsSizeValue(/*kb_is_1000=*/true)(unit);
  } catch (const CLI::Error&) {
    return std::nullopt;
  }
  double factor = 0;
  return absl::SimpleAtod(unit, &factor) ? std::optional(number * factor) : std::nullopt;
}

// Values are checked in callbacks: CLI11 2.4 silently ignores a variable that a validator refuses.
void AddNumber(CLI::App& app, const std::string& flag, int64_t& value, int64_t least, int64_t most,
               const std::string& meaning) {
  const bool is_size = flag.ends_with("-bytes") || flag == "--memory-limit";
  const auto parse = [=, &value](const std::string& given) {
    const std::optional<double> number = ParseNumber(given, is_size);
    if (!number || !(*number >= least && *number <= most)) {
      throw CLI::ValidationError(
          flag, fmt::format("{} is not a {} from {} to {}", Quoted(given),
                            is_size ? "size, such as 512MiB," : "whole number", least, most));
    }
    value = static_cast<int64_t>(*number);
  };
  CLI::Option* option = app.add_option_function<std::string>(flag, parse, meaning);
  option->type_name(is_size ? "SIZE" : "N");
  if (value >= least) option->default_str(is_size ? FormatBytes(value) : std::to_string(value));
}

void AddChoice(CLI::App& app, const std::string& flag, std::string& value,
               const std::vector<std::string>& choices, const std::string& meaning) {
  const std::string listed = fmt::format("{}", fmt::join(choices, "|"));
  const auto parse = [=, &value](const std::string& given) {
    value = absl::AsciiStrToLower(given);
    if (std::ranges::count(choices, value) == 0) {
      throw CLI::ValidationError(flag, fmt::format("{} is not one of {}", Quoted(given), listed));
    }
  };
  app.add_option_function<std::string>(flag, parse, meaning)->type_name(listed)->default_str(value);
}

void AddFlags(CLI::App& app, Arguments& arguments) {
  app.add_option("--listen", arguments.server.listen, "host:port or unix:PATH; may be repeated")
      ->type_name("ADDR")

      ->capture_default_str();
  AddChoice(app, "--backend", arguments.backend, {"auto", "cuda", "cpu"},
            "auto takes the GPU if there is one");
  AddNumber(app, "--device", arguments.device, 0, INT32_MAX, "Which GPU");
  AddNumber(app, "--memory-limit", arguments.memory_limit, 1, kMaxElements,
            "For objects and scratch; by default 90% of the GPU's free memory, or half of RAM");
  app.add_option("--shared-socket", arguments.server.shared_socket,
                 "Turns regions on; clients on this host collect them from this Unix socket")
      ->type_name("PATH");
  AddChoice(app, "--coalescing", arguments.coalescing, {"on", "off"},
            "Whether products that wait on the same matrix share a pass over it");
  AddChoice(app, "--log-level", arguments.log_level, {"debug", "info", "warn", "error", "off"},
            "debug also logs each refused call");
  AddNumber(app, "--ready-fd", arguments.ready_fd, 3, INT32_MAX,
            "Once listening, write the addresses to this descriptor, a line each, and close it");
  for (const LimitField& limit : kLimitFields) {
    AddNumber(app, "--max-" + absl::StrReplaceAll(limit.name, {{"_", "-"}}),
              arguments.server.limits.*limit.value, 1, limit.largest, limit.meaning);
  }
  for (CLI::Option* option : app.get_options()) {
    if (option == app.get_help_ptr()) continue;
    const std::string name = absl::StrReplaceAll(option->get_lnames().front(), {{"-", "_"}});
    option->envname("SPARSED_" + absl::AsciiStrToUpper(name));
  }
  app.set_version_flag("--version", "sparsed " SPARSED_VERSION);
}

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

absl::Status Serve(const Arguments& arguments) {
  // Threads inherit the mask, so blocking these first leaves them all to sigwait.
  sigset_t stop_signals;
  sigemptyset(&stop_signals);
  sigaddset(&stop_signals, SIGTERM);
  sigaddset(&stop_signals, SIGINT);
  pthread_sigmask(SIG_BLOCK, &stop_signals, nullptr);
  std::signal(SIGPIPE, SIG_IGN);

  Descriptor ready(static_cast<int>(arguments.ready_fd));
  // Otherwise gRPC would take that number for a descriptor of its own.
  if (ready.valid() && fcntl(ready.get(), F_GETFD) < 0)
    return Invalid("--ready-fd {} is not open", ready.get());
  SPARSED_ASSIGN_OR_RETURN(const auto device, ChooseDevice(arguments));
  SPARSED_ASSIGN_OR_RETURN(const auto server, Server::Start(arguments.server, device));
  spdlog::info("sparsed {} on {} with {} of memory", SPARSED_VERSION, device->name(),
               FormatBytes(device->budget().limit()));
  for (const std::string& address : server->addresses()) {
    spdlog::info("listening on {}", Escaped(address));
    if (ready.valid()) dprintf(ready.get(), "%s\n", address.c_str());
  }
  ready = {};

  int received = 0;
  sigwait(&stop_signals, &received);
  spdlog::info("stopping on {}", received == SIGTERM ? "SIGTERM" : "SIGINT");
  return absl::OkStatus();
}

}  // namespace
}  // namespace sparsed

int main(int argc, char** argv) {
  // Debian builds Abseil with this on, where it costs every lock in gRPC.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  sparsed::Arguments arguments;
  CLI::App app("Keeps matrices on the GPU and runs batches of operations on them.", "sparsed");
  sparsed::AddFlags(app, arguments);
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? 0 : 2;
  }
  // Only the variable is a list. In a flag, a comma would split a path into two wrong addresses.
  std::vector<std::string>& listen = arguments.server.listen;
  if (const char* listed = std::getenv("SPARSED_LISTEN");
      listed != nullptr && listen.size() == 1 && listen.front() == listed) {
    listen = absl::StrSplit(listed, ',');
  }
  arguments.server.executor.coalesce = arguments.coalescing == "on";
  spdlog::set_default_logger(spdlog::stderr_color_mt("sparsed"));
  spdlog::set_level(spdlog::level::from_str(arguments.log_level));
  const absl::Status status = sparsed::Serve(arguments);
  if (!status.ok()) spdlog::critical("{}", std::string(status.message()));
  return status.ok() ? 0 : 1;
}
