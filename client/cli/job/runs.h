// The runs of a job: one for each set of files that its placeholders match.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <string>
#include <vector>

#include "client/cli/job/job.h"
#include "client/cli/job/pattern.h"

namespace sparsed::cli {

// An input's file or object. The runs that read it share one, so that it is read and uploaded once
// for each server, and freed after the last of them.
struct Source {
  struct Upload {
    std::mutex mutex;
    std::optional<absl::StatusOr<RemoteObject>> object;
  };

  std::string word;

  std::mutex mutex;
  std::optional<absl::StatusOr<std::string>> digest;
  // Of a file: its type and shape, and its contents from when it is first read until it is sent.
  std::optional<absl::StatusOr<Operand>> outline;
  std::optional<HostObject> contents;
  std::map<std::pair<int, DType>, Upload> uploads;  // By member and type.
};

struct JobRun {
  Match match;
  // In the order of the job's.
  std::vector<std::shared_ptr<Source>> inputs;
  std::vector<std::string> outputs;
  // Set if a file has no partner. The run is then only reported.
  absl::Status fault;

  // "case=7 mesh=fine", or empty for a job without placeholders.
  std::string label() const;
};

// Runs that share inputs come one after another. Refuses outputs that collide with one another,
// with an input or with the journal.
absl::StatusOr<std::vector<JobRun>> ListRuns(const Job& job, const std::string& journal);

}  // namespace sparsed::cli
