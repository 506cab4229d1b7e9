#include "client/cli/job/dry_run.h"

#include <filesystem>

#include "client/cli/job/inputs.h"
#include "client/formats/file.h"
#include "kernels/core/status.h"

namespace sparsed::cli {
namespace {

namespace fs = std::filesystem;

// Folders that are missing would be made, so the nearest one that exists stands in for them.
absl::Status CheckCouldWrite(const fs::path& file) {
  std::error_code error;
  if (fs::exists(file, error)) return formats::CheckWritable(file);
  fs::path folder = file.parent_path();
  while (folder.has_relative_path() && !fs::exists(folder, error)) folder = folder.parent_path();
  return formats::CheckWritable(folder / file.filename());
}

}  // namespace

absl::StatusOr<int64_t> DryRun::Check(const JobRun& run) {
  absl::StatusOr<int64_t> bytes;
  SPARSED_RETURN_IF_ERROR(RunOn(cluster_, runner_.ObjectsOf(run), {}, [&](const Member& member) {
    bytes = CheckOn(member.client, run);
    return bytes.status();
  }));
  return bytes;
}

absl::StatusOr<int64_t> DryRun::CheckOn(const Client& client, const JobRun& run) {
  const absl::StatusOr<InputTypes> types = InspectInputs(job_, run, client);
  for (const std::shared_ptr<Source>& source : run.inputs) source->contents.reset();
  SPARSED_RETURN_IF_ERROR(types.status());
  for (size_t i = 0; i < job_.outputs.size(); ++i) {
    const Place& to = job_.outputs[i].to;
    const std::string& word = run.outputs[i];
    SPARSED_RETURN_IF_ERROR(
        job_.At(to.line, to.is_object ? CheckOutput(word) : CheckCouldWrite(word)));
  }
  SPARSED_ASSIGN_OR_RETURN(const v1::PrepareResponse checked,
                           CheckSteps(job_, run, *types, runner_.RequestFor(run, client), client));
  return checked.peak_bytes();
}

}  // namespace sparsed::cli
