#include "client/cpp/private_server.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <cstdlib>

#include "kernels/core/descriptor.h"
#include "kernels/core/text.h"

namespace sparsed {
namespace {

namespace fs = std::filesystem;

constexpr int kCouldNotRun = 127;

// How the variables begin that are meant for a shared server, or for its clients.
constexpr auto kNotInherited =
    std::to_array<std::string_view>({"SPARSED_DATA_DIR=", "SPARSED_TOKEN", "SPARSED_TLS_",
                                     "SPARSED_METRICS_LISTEN=", "SPARSED_DRAIN_SECONDS="});

std::vector<std::string> ServerEnvironment() {
  // No grace period: its only client is leaving.
  std::vector<std::string> variables = {"SPARSED_DRAIN_SECONDS=1"};
  for (char** next = environ; *next != nullptr; ++next) {
    const auto begins = [&](auto start) { return std::string_view(*next).starts_with(start); };
    if (std::ranges::none_of(kNotInherited, begins)) variables.emplace_back(*next);
  }
  // With the 32 hardware queues of a shared server, a GPU has room for only some eight processes.
  if (std::getenv("CUDA_DEVICE_MAX_CONNECTIONS") == nullptr) {
    variables.emplace_back("CUDA_DEVICE_MAX_CONNECTIONS=8");
  }
  return variables;
}

std::vector<char*> PointersTo(std::vector<std::string>& words) {
  std::vector<char*> pointers;
  pointers.reserve(words.size() + 1);
  for (std::string& word : words) pointers.push_back(word.data());
  pointers.push_back(nullptr);
  return pointers;
}

// posix_spawn cannot ask for a signal at the parent's death.
pid_t Spawn(std::vector<std::string> words, int inherited) {
  std::vector<std::string> variables = ServerEnvironment();
  const std::vector<char*> arguments = PointersTo(words);
  const std::vector<char*> environment = PointersTo(variables);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  fcntl(inherited, F_SETFD, 0);
  if (getppid() == parent) execvpe(arguments[0], arguments.data(), environment.data());
  _exit(kCouldNotRun);
}

}  // namespace

absl::StatusOr<std::unique_ptr<PrivateServer>> PrivateServer::Start(
    const PrivateServerOptions& options) {
  std::unique_ptr<PrivateServer> server(new PrivateServer);
  std::error_code error;
  std::string folder = fs::temp_directory_path(error) / "sparsed-XXXXXX";
  int ends[2];
  if (error || mkdtemp(folder.data()) == nullptr || pipe2(ends, O_CLOEXEC) != 0) {
    return absl::ErrnoToStatus(error ? error.value() : errno, "cannot make a temporary folder");
  }
  server->folder_ = folder;
  const Descriptor reader(ends[0]);
  Descriptor writer(ends[1]);

  const fs::path sibling =
      fs::read_symlink("/proc/self/exe", error).parent_path() / options.program;
  std::vector<std::string> words = {
      fs::exists(sibling, error) ? sibling.string() : options.program,
      "--listen=" + (options.listen.empty() ? "unix:" + folder + "/grpc" : options.listen),
      "--shared-socket=" + folder + "/regions", "--log-level=warn",
      "--ready-fd=" + std::to_string(writer.get())};
  words.insert(words.end(), options.flags.begin(), options.flags.end());
  server->pid_ = Spawn(std::move(words), writer.get());
  if (server->pid_ < 0) return absl::ErrnoToStatus(errno, "cannot start a private server");
  writer = {};

  for (char next = 0; TEMP_FAILURE_RETRY(read(reader.get(), &next, 1)) == 1;) {
    if (next == '\n') return server;
    server->address_ += next;
  }
  int status = 0;
  waitpid(std::exchange(server->pid_, -1), &status, 0);
  if (WIFEXITED(status) && WEXITSTATUS(status) == kCouldNotRun) {
    return absl::NotFoundError(
        fmt::format("cannot run {}: it is neither beside this program nor on "
                    "the PATH, or lacks a library",
                    Quoted(options.program)));
  }
  return absl::UnavailableError("the private server did not start");
}

absl::StatusOr<Client> PrivateServer::Connect(ClientOptions options) const {
  options.credentials.use_environment = false;
  return Client::Connect(address_, options);
}

PrivateServer::~PrivateServer() {
  if (pid_ > 0 && kill(pid_, SIGTERM) == 0) TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

}  // namespace sparsed
