// The server's flags, each of which is also a SPARSED_* variable.
#pragma once

#include <string>
#include <variant>

#include "server/rpc/server.h"

namespace sparsed {

struct GroupArguments {
  int64_t size = -1;  // Arguments::kUnset, as is the next.
  int64_t rank = -1;
  std::string address;
  std::string secret_file;
  std::string authorities;
  std::string devices;
  int64_t timeout_seconds = 300;
};

struct Arguments {
  static constexpr int64_t kByBackend = -1;
  static constexpr int64_t kUnset = -1;

  ServerOptions server{.listen = {"127.0.0.1:7770"}, .host_memory_limit = kByBackend};
  std::string backend = "auto";
  int64_t device = kUnset;
  GroupArguments group;
  int64_t memory_limit = 0;
  int64_t factor_memory_limit = kUnset;
  int64_t threads = 0;
  int64_t drain_seconds = 20;
  int64_t watchdog_seconds = kByBackend;
  std::string coalescing = "on";
  std::string log_level = "info";
  std::string log_format = "text";
  int64_t ready_fd = -1;
  std::vector<std::string> command_line;
};

// Or the status to exit with, once it has printed the help or an error.
std::variant<Arguments, int> ParseFlags(int argc, char** argv);

}  // namespace sparsed
