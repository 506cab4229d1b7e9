// Runs a library that damaged input can crash in a process of its own.
#pragma once

#include <sys/types.h>

#include <memory>

#include "absl/functional/function_ref.h"
#include "client/formats/io/stream.h"

namespace sparsed::formats {

// As a Source, gives what the child writes. That ends early if the child crashes or passes a limit.
class ChildProcess final : public Source {
 public:
  struct Limits {
    int64_t bytes;  // Of memory, beyond what this process holds.
    int64_t cpu_seconds;
  };

  // Forks, and calls `work` in the child. It has one thread, so `work` starts no parallel loop.
  static absl::StatusOr<std::unique_ptr<ChildProcess>> Start(Limits limits,
                                                             absl::FunctionRef<void(Sink&)> work);
  // Ends the child, if it still runs.
  ~ChildProcess() override;

 private:
  ChildProcess(pid_t child, int pipe) : child_(child), pipe_(pipe) {}
  absl::StatusOr<int64_t> ReadSome(void* into, int64_t bytes) override;

  pid_t child_;
  int pipe_;
};

}  // namespace sparsed::formats
