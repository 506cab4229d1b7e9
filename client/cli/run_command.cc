// run: carries out a job file, once or for each of many input files.
#include <atomic>
#include <csignal>
#include <filesystem>
#include <thread>

#include "client/cli/command.h"
#include "client/cli/job/dry_run.h"
#include "client/cli/progress_bar.h"

namespace sparsed::cli {
namespace {

// On each server, one run is read and uploaded while a second computes and a third is written.
constexpr int64_t kRunsAtOnce = 3;

struct RunArguments {
  std::string job;
  std::string journal;
  std::optional<int64_t> at_once;
  bool dry_run = false;
  bool force = false;
};

// Tells of each run as it ends, and of all at the end. Thread-safe.
class Report {
 public:
  Report(size_t runs, bool json, bool dry) : runs_(runs), json_(json), dry_(dry) {}

  void Add(size_t index, const JobRun& run, const RunOutcome& outcome, int64_t bytes = 0) {
    const bool numerical = outcome.status.ok() && !outcome.numerical_failures.empty();
    const char* status = !outcome.status.ok() ? "failed"
                         : numerical          ? "numerical_failure"
                         : outcome.skipped    ? "skipped"
                                              : success();
    std::vector<std::string> faults = outcome.numerical_failures;
    if (!outcome.status.ok()) faults.emplace_back(outcome.status.message());
    const std::string label = run.match.empty() ? "" : run.label() + ": ";

    const std::lock_guard lock(mutex_);
    ++counts_[status];
    max_bytes_ = std::max(max_bytes_, bytes);
    ProgressBar::Erase();
    for (const std::string& fault : faults) fmt::print(stderr, "sparsectl: {}{}\n", label, fault);
    if (json_) {
      Json& entry = runs_[index] = {{"match", run.match}, {"status", status}, {"errors", faults}};
      entry.update(dry_ ? Json{{"bytes", bytes}}
                        : Json{{"outputs", outcome.outputs}, {"steps", outcome.steps}});
      return;
    }
    // Unlike fmt, these do not throw on a full disk. The flush at the end finds that.
    for (const Json& summary : outcome.outputs) std::puts(SummaryLine(summary).c_str());
    if (bytes > 0) std::puts(fmt::format("{}about {}", label, FormatBytes(bytes)).c_str());
    std::fflush(stdout);
  }

  absl::Status Finish(Invocation& invocation) {
    const int64_t failed = counts_["failed"];
    const int64_t numerical = counts_["numerical_failure"];
    if (json_) {
      Json all = {{success(), counts_[success()]},
                  {"skipped", counts_["skipped"]},
                  {"numerical_failures", numerical},
                  {"failed", failed}};
      if (dry_) all["bytes"] = max_bytes_;
      all["runs"] = runs_;
      PrintJson(all);
    } else {
      fmt::print("{} {}, {} skipped, {} failed numerically, {} failed\n", counts_[success()],
                 success(), counts_["skipped"], numerical, failed);
    }
    invocation.numerical_failure = numerical > 0;
    if (failed == 0) return absl::OkStatus();
    return absl::UnknownError(fmt::format("{} of {} runs failed", failed, runs_.size()));
  }

  int64_t max_bytes() const { return max_bytes_; }

 private:
  const char* success() const { return dry_ ? "ready" : "done"; }

  std::mutex mutex_;
  std::vector<Json> runs_;
  std::map<std::string, int64_t> counts_;
  int64_t max_bytes_ = 0;
  const bool json_;
  const bool dry_;
};

absl::Status CheckAll(const Job& job, const std::vector<JobRun>& runs, const Cluster& cluster,
                      const Runner& runner, Recovery& recovery, Report& report) {
  DryRun dry_run(job, cluster, runner);
  for (size_t i = 0; i < runs.size(); ++i) {
    const JobRun& run = runs[i];
    if (!run.fault.ok() || runner.IsUpToDate(run)) {
      report.Add(i, run, {run.fault, /*skipped=*/true});
      continue;
    }
    absl::StatusOr<int64_t> bytes;
    const auto check = [&] { return (bytes = dry_run.Check(run)).status(); };
    recovery.Run(runner.ObjectsOf(run), {}, check).IgnoreError();  // `bytes` has the status.
    report.Add(i, run, {bytes.status()}, bytes.value_or(0));
  }
  const auto answers = cluster.Ask<v1::GetServerInfoResponse>(&Client::Info);
  if (cluster.size() == 1) SPARSED_RETURN_IF_ERROR(FailuresOf(answers));
  for (const auto& [server, info] : answers) {
    if (!info.ok()) continue;
    const int64_t room = info->memory_limit() - info->memory_used() + info->memory_reclaimable();
    if (report.max_bytes() <= room) continue;
    fmt::print(stderr, "sparsectl: a run may need {}, but {} has {} free\n",
               FormatBytes(report.max_bytes()),
               cluster.size() == 1 ? "the server" : Escaped(server), FormatBytes(room));
  }
  return absl::OkStatus();
}

void RunAll(std::vector<JobRun>& runs, int64_t at_once, Runner& runner, Report& report) {
  std::atomic<size_t> next = 0;
  std::vector<std::jthread> threads(std::min(at_once, std::ssize(runs)));
  for (std::jthread& thread : threads) {
    thread = std::jthread([&] {
      for (size_t i = next++; i < runs.size(); i = next++) {
        report.Add(i, runs[i], runner.Run(runs[i]));
      }
    });
  }
}

absl::Status RunJob(const RunArguments& given, Invocation& invocation) {
  SPARSED_ASSIGN_OR_RETURN(const Job job, ReadJob(given.job));
  std::filesystem::path beside = given.job;
  beside.replace_filename("." + beside.filename().string() + ".done");
  const std::string journal_path = given.journal.empty() ? beside.string() : given.journal;
  SPARSED_ASSIGN_OR_RETURN(std::vector<JobRun> runs, ListRuns(job, journal_path));
  SPARSED_RETURN_IF_ERROR(Journal::Check(journal_path));
  // A reader that leaves, as `head` does, must not end the runs halfway.
  std::signal(SIGPIPE, SIG_IGN);
  const bool files_alone =
      job.objects.empty() &&
      std::ranges::none_of(job.inputs, [](const auto& input) { return input.from.is_object; }) &&
      std::ranges::none_of(job.outputs, [](const auto& output) { return output.to.is_object; });
  SPARSED_ASSIGN_OR_RETURN(const Cluster cluster,
                           files_alone ? invocation.ConnectFor({}) : invocation.Connect());

  Journal journal(journal_path);
  Recovery recovery(cluster, invocation.Patience(kRestartTime));
  Runner runner(job, cluster, recovery, journal, given.force);
  Report report(runs.size(), invocation.json, given.dry_run);
  if (given.dry_run) {
    SPARSED_RETURN_IF_ERROR(CheckAll(job, runs, cluster, runner, recovery, report));
  } else {
    RunAll(runs, given.at_once.value_or(kRunsAtOnce * cluster.size()), runner, report);
  }
  return report.Finish(invocation);
}

}  // namespace

Action RunJobFile(CLI::App& command) {
  const auto given = std::make_shared<RunArguments>();
  command.add_option("JOB", given->job, "A YAML file of inputs, steps and outputs")->required();
  command.add_flag("--dry-run", given->dry_run, "Only check the job, and estimate its memory");
  command.add_flag("--force", given->force, "Also repeat the runs that are up to date");
  command
      .add_option("-j,--jobs", given->at_once,
                  "How many runs overlap; by default 3 for each server")
      ->transform(WholeNumber(1, 64));
  command.add_option("--journal", given->journal, "Records what succeeded; by default .JOB.done")
      ->type_name("FILE");
  return [given](Invocation& invocation) { return RunJob(*given, invocation); };
}

}  // namespace sparsed::cli
