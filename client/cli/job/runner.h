// Carries out the runs of a job.
#pragma once

#include <shared_mutex>
#include <string>
#include <vector>

#include "client/cli/batch_transfer.h"
#include "client/cli/job/journal.h"
#include "client/cli/job/runs.h"
#include "client/cli/recovery.h"

namespace sparsed::cli {

struct RunOutcome {
  absl::Status status;
  bool skipped = false;
  // The summary of each output, and the outcome of each step that has one.
  Json outputs = Json::array();
  Json steps = Json::array();
  // In words. The outputs were written all the same.
  std::vector<std::string> numerical_failures;
};

// Thread-safe: runs on several threads overlap one another's reading, copying and computing.
class Runner {
 public:
  Runner(const Job& job, Cluster cluster, Recovery& recovery, Journal& journal, bool force)
      : job_(job),
        cluster_(std::move(cluster)),
        recovery_(recovery),
        journal_(journal),
        force_(force) {}

  // Lets go of the run's inputs.
  RunOutcome Run(JobRun& run);

  // Whether it has succeeded with these steps and inputs, and its outputs are as it left them.
  bool IsUpToDate(const JobRun& run) const;

  // The job's steps, with the run's outputs listed in the job's order.
  v1::ExecuteRequest RequestFor(const JobRun& run, const Client& client) const;

  // The words of the objects that it reads.
  std::vector<std::string> ObjectsOf(const JobRun& run) const;

 private:
  // Of the steps and of all that they read.
  absl::StatusOr<std::string> DigestOfWork(const JobRun& run) const;
  // Extends that digest with the outputs as they are now. The journal holds these.
  absl::StatusOr<std::string> DigestWithOutputs(std::string work, const JobRun& run) const;
  // A file's contents, or an object's version, or else its handle.
  absl::StatusOr<std::string> Fingerprint(const Place& place, const std::string& word) const;

  // With `verify`, an earlier upload is used only if the server still has it.
  absl::Status Attempt(const Assignment& member, const JobRun& run, bool verify,
                       RunOutcome& outcome) const;

  const Job& job_;
  const Cluster cluster_;
  Recovery& recovery_;
  Journal& journal_;
  const bool force_;
  // Runs share this lock. One that ran out of memory retries while holding it exclusively.
  std::shared_mutex memory_;
};

}  // namespace sparsed::cli
