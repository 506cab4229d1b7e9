#include "server/flags.h"

#include <CLI/CLI.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/str_replace.h"
#include "absl/strings/str_split.h"
#include "kernels/core/text.h"
#include "server/rpc/sizes.h"

namespace sparsed {
namespace {

// Values are checked in callbacks: CLI11 2.4 silently ignores a variable that a validator refuses.
void AddNumber(CLI::App& app, const std::string& flag, int64_t& value, int64_t min, int64_t max,
               const std::string& meaning) {
  const bool is_size = flag.ends_with("-bytes") || flag.ends_with("memory-limit");
  const auto parse = [=, &value](const std::string& given) {
    const std::optional<double> number = ParseNumber(given, is_size);
    if (!number || !(*number >= min && *number <= max)) {
      throw CLI::ValidationError(
          flag, fmt::format("{} is not a {} from {} to {}", Quoted(given),
                            is_size ? "size, such as 512MiB," : "whole number", min, max));
    }
    value = static_cast<int64_t>(*number);
  };
  CLI::Option* option = app.add_option_function<std::string>(flag, parse, meaning);
  option->type_name(is_size ? "SIZE" : "N");
  if (value >= min) option->default_str(is_size ? FormatBytes(value) : std::to_string(value));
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

void AddFile(CLI::App& app, const std::string& flag, std::string& path, const char* meaning) {
  // An unset shell variable must not turn a protection off.
  const auto parse = [=, &path](const std::string& given) {
    if (given.empty()) throw CLI::ValidationError(flag, "the path is empty");
    path = given;
  };
  app.add_option_function<std::string>(flag, parse, meaning)->type_name("FILE");
}

void AddGroupFlags(CLI::App& app, GroupArguments& group) {
  constexpr int64_t kMaxRanks = 1024;
  app.add_option("--devices", group.devices,
                 "Runs a group on this host, with a rank for each of these GPUs")
      ->type_name("all|0,1,...");
  app.add_option("--group-address", group.address, "host:port at which rank 0 meets the others")
      ->type_name("ADDR");
  AddNumber(app, "--group-size", group.size, 1, kMaxRanks,
            "The number of ranks; by default that of Slurm, Open MPI or torchrun");
  AddNumber(app, "--group-rank", group.rank, 0, kMaxRanks - 1, "This one, from 0; likewise");
  AddFile(app, "--group-secret", group.secret_file, "What a rank must know to join");
  AddFile(app, "--group-ca", group.authorities,
          "The PEM authorities of rank 0's certificate; by default those of the system");
  AddNumber(app, "--group-timeout-seconds", group.timeout_seconds, 1, INT32_MAX,
            "How long to wait for the other ranks at the start");
}

void AddSecurityFlags(CLI::App& app, ServerOptions& server) {
  AddFile(app, "--tls-cert", server.tls.certificate,
          "Turns TLS on, with this PEM certificate chain");
  AddFile(app, "--tls-key", server.tls.key, "Its PEM key");
  AddFile(app, "--tls-client-ca", server.tls.client_ca,
          "Clients need a certificate from one of these authorities");
  AddFile(app, "--tokens", server.token_file,
          "Clients need a token: TOKEN NAMESPACE ROLE [QUOTA] a line");
  app.add_flag(
      "--insecure", server.insecure,
      "Admit every user of this host, and other hosts without both TLS and authentication");
}

void AddFlags(CLI::App& app, Arguments& arguments) {
  app.add_option("--listen", arguments.server.listen, "host:port or unix:PATH; may be repeated")
      ->type_name("ADDR")
      ->capture_default_str();
  AddChoice(app, "--backend", arguments.backend, {"auto", "cuda", "cpu"},
            "auto takes the GPU if there is one");
  AddNumber(app, "--device", arguments.device, 0, INT32_MAX,
            "Which GPU; by default 0, or in a group the rank on its host");
  AddNumber(app, "--memory-limit", arguments.memory_limit, 1, kMaxElements,
            "For objects and scratch; by default 90% of the GPU's free memory, or half of RAM");
  AddNumber(
      app, "--host-memory-limit", arguments.server.host_memory_limit, 0, kMaxElements,
      "For idle objects that make room on the GPU; by default a quarter of RAM, or 0 on the CPU");
  AddNumber(app, "--factor-memory-limit", arguments.factor_memory_limit, 0, kMaxElements,
            "For the sparse factors of direct solves, on the host; by default a quarter of RAM");
  AddNumber(
      app, "--threads", arguments.threads, 1, INT32_MAX,
      "For a loop on the CPU; by default the cores that the affinity and the CPU quota allow");
  app.add_option("--data-dir", arguments.server.data_dir, "Where persistent objects are kept")
      ->type_name("DIR");
  app.add_option("--server-id", arguments.server.id,
                 "What clients of several servers know this one by; by default HOST/ADDR")
      ->type_name("NAME");
  AddSecurityFlags(app, arguments.server);
  AddGroupFlags(app, arguments.group);
  AddNumber(app, "--drain-seconds", arguments.drain_seconds, 0, INT32_MAX,
            "How long work that is under way may go on after SIGTERM");
  AddNumber(
      app, "--watchdog-seconds", arguments.watchdog_seconds, 0, INT32_MAX,
      "Exit if a kernel runs this long; by default 600 on a GPU, and 0, for never, on the CPU");
  app.add_option("--shared-socket", arguments.server.shared_socket,
                 "Turns regions on; clients on this host collect them from this Unix socket")
      ->type_name("PATH");
  AddChoice(app, "--coalescing", arguments.coalescing, {"on", "off"},
            "Whether SpMVs that wait on the same matrix run together, reading it once");
  AddChoice(app, "--log-level", arguments.log_level, {"debug", "info", "warn", "error", "off"},
            "debug also logs each call");
  AddChoice(app, "--log-format", arguments.log_format, {"text", "json"}, "Of the log on stderr");
  app.add_option("--metrics-listen", arguments.server.metrics_listen,
                 "host:port at which Prometheus finds /metrics, over plain HTTP")
      ->type_name("ADDR");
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

}  // namespace

std::variant<Arguments, int> ParseFlags(int argc, char** argv) {
  Arguments arguments{.command_line = {argv, argv + argc}};
  CLI::App app("Keeps matrices on the GPU and runs batches of operations on them.", "sparsed");
  AddFlags(app, arguments);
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
  return arguments;
}

}  // namespace sparsed
