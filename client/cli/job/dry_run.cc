#include "client/cli/job/dry_run.h"

#include <filesystem>

#include "client/cli/job/estimate.h"
#include "client/cpp/host_message.h"
#include "client/formats/file.h"
#include "kernels/core/status.h"

namespace sparsed::cli {
namespace {

namespace fs = std::filesystem;

// What sorting takes for a moment, beside the raw entries.
constexpr double kSortBytesPerEntry = 24;

// Folders that are missing would be made, so the nearest one that exists stands in for them.
absl::Status CheckCouldWrite(const fs::path& file) {
  std::error_code error;
  if (fs::exists(file, error)) return formats::CheckWritable(file);
  fs::path folder = file.parent_path();
  while (folder.has_relative_path() && !fs::exists(folder, error)) folder = folder.parent_path();
  return formats::CheckWritable(folder / file.filename());
}

}  // namespace

absl::StatusOr<Operand> DryRun::Outline(size_t input, const std::string& file) {
  auto& [last_file, outline] = last_read_[input];
  if (std::exchange(last_file, file) == file) return outline;
  const JobInput& options = job_.inputs[input];
  const absl::StatusOr<HostObject> object = ReadOperand(file, options.dtype, options.as);
  if (!object.ok()) return outline = object.status();
  const v1::Contents contents = ToMessage(*object, /*with_elements=*/false);
  Operand operand;
  if (contents.has_dense()) *operand.mutable_dense() = contents.dense();
  if (contents.has_sparse()) *operand.mutable_sparse() = contents.sparse();
  return outline = operand;
}

absl::StatusOr<int64_t> DryRun::Check(const JobRun& run) {
  absl::StatusOr<int64_t> bytes;
  SPARSED_RETURN_IF_ERROR(RunOn(cluster_, runner_.ObjectsOf(run), {}, [&](const Member& member) {
    bytes = CheckOn(member.client, run);
    return bytes.status();
  }));
  return bytes;
}

absl::StatusOr<int64_t> DryRun::CheckOn(const Client& client, const JobRun& run) {
  const auto size_of = [&](const Place& place, const std::string& word) -> absl::StatusOr<Size> {
    const absl::StatusOr<v1::ObjectRef> ref = ParseObject(word);
    const auto info = ref.ok() ? client.Stat(*ref) : ref.status();
    SPARSED_RETURN_IF_ERROR(job_.At(place.line, info.status()));
    return Size::Of(*info);
  };
  BatchInputs examples;
  std::map<std::string, Size> inputs;
  double uploaded = 0;
  double sorting = 0;
  for (size_t i = 0; i < job_.inputs.size(); ++i) {
    const JobInput& input = job_.inputs[i];
    const std::string& word = run.inputs[i]->word;
    const absl::StatusOr<Operand> operand =
        input.from.is_object ? Staged(client, {}).Add(word, As::kItself) : Outline(i, word);
    SPARSED_RETURN_IF_ERROR(job_.At(input.from.line, operand.status()));
    examples[input.variable] = *operand;
    Size& size = inputs[input.variable];
    SPARSED_ASSIGN_OR_RETURN(size,
                             input.from.is_object ? size_of(input.from, word) : Size::Of(*operand));
    if (!input.from.is_object) uploaded += size.bytes();
    if (operand->has_sparse() && operand->sparse().format() != v1::SPARSE_FORMAT_CSR) {
      sorting = std::max(sorting, kSortBytesPerEntry * size.entries);
    }
  }
  std::map<std::string, Size> objects;
  for (const Place& object : job_.objects) {
    const std::string word = Expand(object.pattern, {});
    SPARSED_ASSIGN_OR_RETURN(objects[word], size_of(object, word));
  }
  for (size_t i = 0; i < job_.outputs.size(); ++i) {
    const Place& to = job_.outputs[i].to;
    const std::string& word = run.outputs[i];
    SPARSED_RETURN_IF_ERROR(
        job_.At(to.line, to.is_object ? CheckOutput(word) : CheckCouldWrite(word)));
  }

  BatchBuilder batch;
  batch.request() = runner_.RequestFor(run, client);
  if (const auto checked = client.Prepare(batch, examples); !checked.ok()) {
    return job_.AtStep(checked.status());
  }
  const double working = EstimateWorkingBytes(batch.request(), inputs, objects);
  return static_cast<int64_t>(std::min(0x1p62, uploaded + std::max(sorting, working)));
}

}  // namespace sparsed::cli
