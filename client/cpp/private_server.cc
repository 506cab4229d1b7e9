#include "client/cpp/private_server.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/wait.h>

#include <cerrno>
#include <csignal>

#include "kernels/core/descriptor.h"
#include "kernels/core/text.h"

namespace sparsed {
namespace {

namespace fs = std::filesystem;

constexpr int kCouldNotRun = 127;

// posix_spawn cannot ask for a signal at the parent's death.
pid_t Spawn(std::vector<std::string> words, int inherited) {
  std::vector<char*> arguments;
  arguments.reserve(words.size() + 1);
  for (std::string& word : words) arguments.push_back(word.data());
  arguments.push_back(nullptr);
  const pid_t parent = getpid();
  const pid_t child = fork();
  if (child != 0) return child;
  prctl(PR_SET_PDEATHSIG, SIGTERM);
  fcntl(inherited, F_SETFD, 0);
  if (getppid() == parent) execvp(arguments[0], arguments.data());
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

PrivateServer::~PrivateServer() {
  if (pid_ > 0 && kill(pid_, SIGTERM) == 0) TEMP_FAILURE_RETRY(waitpid(pid_, nullptr, 0));
  std::error_code ignored;
  fs::remove_all(folder_, ignored);
}

}  // namespace sparsed
