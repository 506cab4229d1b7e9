#include "client/formats/io/child_process.h"

#include <fcntl.h>
#include <sys/prctl.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <algorithm>
#include <array>
#include <cerrno>
#include <csignal>
#include <fstream>

namespace sparsed::formats {
namespace {

class PipeSink final : public Sink {
 public:
  explicit PipeSink(int pipe) : pipe_(pipe) {}
  absl::Status Write(std::string_view bytes) override { return WriteAll(pipe_, bytes); }

 private:
  int pipe_;
};

// What RLIMIT_DATA counts.
int64_t DataBytes() {
  std::ifstream sizes("/proc/self/statm");
  int64_t pages = 0;
  for (int field = 0; field < 6; ++field) sizes >> pages;
  return pages * sysconf(_SC_PAGESIZE);
}

void Lower(int resource, rlim_t most) {
  rlimit limit = {};
  getrlimit(resource, &limit);
  limit.rlim_cur = limit.rlim_max = std::min(limit.rlim_cur, most);
  setrlimit(resource, &limit);
}

// An exception must not unwind into the child's copy of the caller.
[[noreturn]] void RunChild(int pipe, ChildProcess::Limits limits,
                           absl::FunctionRef<void(Sink&)> work) noexcept {
  prctl(PR_SET_PDEATHSIG, SIGKILL);
  Lower(RLIMIT_DATA, DataBytes() + limits.bytes);
  Lower(RLIMIT_CPU, limits.cpu_seconds);
  Lower(RLIMIT_CORE, 0);
  dup2(open("/dev/null", O_WRONLY | O_CLOEXEC), STDERR_FILENO);
  PipeSink sink(pipe);
  work(sink);
  _exit(0);
}

}  // namespace

absl::StatusOr<std::unique_ptr<ChildProcess>> ChildProcess::Start(
    Limits limits, absl::FunctionRef<void(Sink&)> work) {
  std::array<int, 2> ends = {};
  if (pipe2(ends.data(), O_CLOEXEC) != 0) return absl::ErrnoToStatus(errno, "cannot make a pipe");
  const pid_t child = fork();
  if (child == 0) RunChild(ends[1], limits, work);
  const int error = errno;
  close(ends[1]);
  if (child > 0) return std::unique_ptr<ChildProcess>(new ChildProcess(child, ends[0]));
  close(ends[0]);
  return absl::ErrnoToStatus(error, "cannot start a process");
}

ChildProcess::~ChildProcess() {
  // In a program that reaps all its children, the id of one that has ended may be another's.
  if (waitpid(child_, nullptr, WNOHANG) == 0) {
    kill(child_, SIGKILL);
    TEMP_FAILURE_RETRY(waitpid(child_, nullptr, 0));
  }
  close(pipe_);
}

absl::StatusOr<int64_t> ChildProcess::ReadSome(void* into, int64_t bytes) {
  const int64_t got = TEMP_FAILURE_RETRY(read(pipe_, into, bytes));
  if (got < 0) return absl::ErrnoToStatus(errno, "cannot read");
  return got;
}

}  // namespace sparsed::formats
