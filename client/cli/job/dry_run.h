// Checks the runs of a job without uploading, computing or writing anything.
#pragma once

#include <cstdint>

#include "client/cli/job/runner.h"

namespace sparsed::cli {

class DryRun {
 public:
  DryRun(const Job& job, Cluster cluster, const Runner& runner)
      : job_(job), cluster_(std::move(cluster)), runner_(runner) {}

  // Reads the run's files and has the server check its steps on their types and shapes. Returns
  // about how many bytes of the server's memory it will take.
  absl::StatusOr<int64_t> Check(const JobRun& run);

 private:
  absl::StatusOr<int64_t> CheckOn(const Client& client, const JobRun& run);

  const Job& job_;
  const Cluster cluster_;
  const Runner& runner_;
};

}  // namespace sparsed::cli
