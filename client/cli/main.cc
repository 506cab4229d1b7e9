// sparsectl: the command line of sparsed.
#include <fcntl.h>
#include <unistd.h>

#include <csignal>
#include <cstdio>
#include <thread>

#include "absl/synchronization/mutex.h"
#include "client/cli/command.h"
#include "client/cli/global_flags.h"
#include "client/formats/file.h"

namespace sparsed::cli {
namespace {

enum ExitStatus { kDone = 0, kFailed = 1, kWrongUsage = 2, kNumericalFailure = 3 };

struct Command {
  const char* name;
  const char* summary;
  Action (*declare)(CLI::App&);
};

constexpr auto kCommands = std::to_array<Command>({
    {"put", "Upload a file as a named object", Put},
    {"get", "Download an object to a file", Get},
    {"ls", "List the objects", List},
    {"stat", "Describe an object", Stat},
    {"set", "Rename an object, make it persistent or pin it", Set},
    {"spy", "Draw a matrix's pattern", Spy},
    {"rm", "Delete objects", Remove},
    {"info", "Describe each server", Info},
    {"health", "Exit with 0 if every server is serving, and otherwise with 1", Health},
    {"gen", "Generate a matrix or a vector", Generate},
    {"convert", "Change a file's format", Convert},
    {"spmv", "Multiply a sparse matrix by a vector or by columns", Spmv},
    {"solve", "Solve a square sparse system", Solve},
    {"spgemm", "Multiply two sparse matrices", Spgemm},
    {"bsmm", "Multiply a block-sparse weight by dense activations", Bsmm},
    {"cholinv", "Invert a batch of symmetric positive definite matrices", Cholinv},
    {"bench", "Put load on a running server, and measure it", Bench},
    {"run", "Run a job file, once or for many input files", RunJobFile},
    {"completion", "Print the script that completes these commands in a shell", Completion},
});

// On Ctrl-C, leaves no unfinished file, upload or private server behind, and dies of the signal.
void CleanUpWhenInterrupted(Invocation& invocation) {
  sigset_t signals;
  sigemptyset(&signals);
  for (const int number : {SIGINT, SIGTERM, SIGHUP}) {
    // nohup has asked for one to be ignored.
    if (std::signal(number, SIG_IGN) == SIG_IGN) continue;
    std::signal(number, SIG_DFL);
    sigaddset(&signals, number);
  }
  pthread_sigmask(SIG_BLOCK, &signals, nullptr);
  std::thread([signals, &invocation] {
    int received = 0;
    sigwait(&signals, &received);
    invocation.Leave();
    formats::RemoveUnfinishedFiles();
    pthread_sigmask(SIG_UNBLOCK, &signals, nullptr);
    raise(received);
  }).detach();
}

ExitStatus Run(int argc, char** argv, Invocation& invocation) {
  if (const char* server = std::getenv("SPARSED_SERVER")) invocation.server = server;
  // The usual error would repeat the token.
  if (std::any_of(argv + 1, argv + argc, [](std::string_view word) {
        return word == "--token" || word.starts_with("--token=");
      })) {
    fmt::print(stderr,
               "sparsectl: other users can read a command line, so there is no --token: "
               "use --token-file or SPARSED_TOKEN\n");
    return kWrongUsage;
  }
  CLI::App app("Keeps matrices on a sparsed server and computes with them.", "sparsectl");
  AddGlobalFlags(app, invocation);
  app.set_version_flag("--version", "sparsectl " SPARSED_VERSION);
  app.require_subcommand(0, 1)->failure_message([](const CLI::App*, const CLI::Error& error) {
    return fmt::format("sparsectl: {}\nRun with --help for more.\n", Escaped(error.what()));
  });
  std::map<std::string, Action> actions;
  for (const Command& command : kCommands) {
    CLI::App& subcommand = *app.add_subcommand(command.name, command.summary);
    actions[command.name] = command.declare(subcommand);
    AddGlobalFlags(subcommand, invocation);
  }
  try {
    app.parse(argc, argv);
  } catch (const CLI::ParseError& error) {
    return app.exit(error) == 0 ? kDone : kWrongUsage;
  }
  if (app.get_subcommands().empty()) {
    fmt::print(stderr, "{}", app.help());
    return kWrongUsage;
  }

  CleanUpWhenInterrupted(invocation);
  absl::Status status = actions.at(app.get_subcommands().front()->get_name())(invocation);
  if (std::fflush(stdout) != 0 || std::ferror(stdout) != 0)
    status.Update(absl::ErrnoToStatus(errno, "cannot write the result"));
  if (status.ok()) return invocation.numerical_failure ? kNumericalFailure : kDone;
  fmt::print(stderr, "sparsectl: {}\n", std::string(status.message()));
  return kFailed;
}

}  // namespace
}  // namespace sparsed::cli

int main(int argc, char** argv) {
  // Debian builds Abseil with this on, where it costs every lock in gRPC.
  absl::SetMutexDeadlockDetectionMode(absl::OnDeadlockCycle::kIgnore);
  // A standard descriptor that is closed would be taken by the next file or socket.
  int spare = 0;
  while ((spare = open("/dev/null", O_RDONLY)) >= 0 && spare <= STDERR_FILENO) {
  }
  close(spare);

  static sparsed::cli::Invocation invocation;
  int status = sparsed::cli::kFailed;
  try {
    status = sparsed::cli::Run(argc, argv, invocation);
  } catch (const std::exception& error) {  // fmt throws when it cannot write.
    std::fprintf(stderr, "sparsectl: %s\n", error.what());
  }
  invocation.Leave();
  return status;
}
