// What the commands of sparsectl share.
#pragma once

#include <CLI/CLI.hpp>
#include <functional>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/operands.h"
#include "client/cli/recovery.h"
#include "client/cpp/cluster.h"
#include "client/cpp/private_server.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::cli {

// The global flags, and the servers that they lead to.
class Invocation {
 public:
  std::string server;  // Empty if neither --server nor SPARSED_SERVER gives one.
  ClientOptions options;
  bool json = false;
  // Set by a command whose result, though written, is a numerical failure.
  bool numerical_failure = false;

  std::string address() const { return server.empty() ? kDefaultAddress : server; }

  // `words` are the command's operands and output. If all are files and no server is given, a
  // private one is started.
  absl::StatusOr<Cluster> ConnectFor(const std::vector<std::string>& words);
  absl::StatusOr<Cluster> Connect();

  // Connects as ConnectFor does, and then goes on as RunOn, with Recovery.
  absl::Status Compute(const std::vector<std::string>& operands,
                       const std::vector<std::string>& outputs, Cluster::Work work);

  // How long to wait for a server that has gone: --retry-seconds, or else `usual`. A private one
  // never comes back.
  Recovery::Seconds Patience(Recovery::Seconds usual);

  // Frees what the command left on the server, and stops a private one. Thread-safe.
  void Leave();

 private:
  std::mutex mutex_;
  std::unique_ptr<PrivateServer> private_server_;
  std::vector<Cluster> clusters_;
};

using Action = std::function<absl::Status(Invocation&)>;

// Each declares its flags on its subcommand, and returns what to do once they are parsed.
Action Put(CLI::App& command);
Action Get(CLI::App& command);
Action List(CLI::App& command);
Action Stat(CLI::App& command);
Action Set(CLI::App& command);
Action Spy(CLI::App& command);
Action Remove(CLI::App& command);
Action Info(CLI::App& command);
Action Health(CLI::App& command);
Action Generate(CLI::App& command);
Action Convert(CLI::App& command);
Action Spmv(CLI::App& command);
Action Solve(CLI::App& command);
Action Spgemm(CLI::App& command);
Action Bsmm(CLI::App& command);
Action Cholinv(CLI::App& command);
Action Bench(CLI::App& command);
Action RunJobFile(CLI::App& command);
Action Completion(CLI::App& command);

// CLI11 alone would read 010 as 8, -1 as 2^64 - 1, and 1e999 as infinity.
CLI::Validator WholeNumber(int64_t least, int64_t most);
CLI::Validator FiniteNumber();

void AddDTypeFlag(CLI::App& command, std::optional<DType>& dtype);
// Adds --format and --base.
void AddTextFlags(CLI::App& command, formats::TextOptions& text);
void AddBlockFlag(CLI::App& command, std::optional<int64_t>& block_size);
// Adds --NAME and --no-NAME.
void AddSwitch(CLI::App& command, const std::string& name, std::optional<bool>& value,
               const std::string& on, const std::string& off);
void AddPersistSwitch(CLI::App& command, std::optional<bool>& persist);
// Adds -o, and --persist and --no-persist for a @name.
void AddOutputFlags(CLI::App& command, Destination& output);
void AddAlgorithmFlag(CLI::App& command, v1::Algorithm& algorithm);

}  // namespace sparsed::cli
