#include "client/cli/job/dry_run.h"

#include <filesystem>

#include "client/cli/job/inputs.h"
#include "client/formats/file.h"
#include "kernels/core/status.h"
#include "proto/cpp/arrays.h"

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

// A file's type and shape, without its elements.
Operand OutlineAs(DType dtype, const Source& source) {
  Operand outline = source.outline->value();
  v1::Array& values = outline.has_sparse() ? *outline.mutable_sparse()->mutable_values()
                                           : *outline.mutable_dense()->mutable_values();
  values.set_dtype(ToMessage(dtype));
  return outline;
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
  const absl::StatusOr<OperandSizes> sizes = InspectInputs(job_, run, client);
  for (const std::shared_ptr<Source>& source : run.inputs) source->contents.reset();
  SPARSED_RETURN_IF_ERROR(sizes.status());
  BatchInputs examples;
  double uploaded = 0;
  double sorting = 0;
  for (size_t i = 0; i < job_.inputs.size(); ++i) {
    const JobInput& input = job_.inputs[i];
    Operand& example = examples[input.variable];
    if (input.from.is_object) {
      SPARSED_ASSIGN_OR_RETURN(example, OperandFor(run.inputs[i]->word));
      continue;
    }
    const Size& size = sizes->inputs.at(input.variable);
    example = OutlineAs(size.dtype, *run.inputs[i]);
    uploaded += size.bytes();
    if (example.has_sparse() && example.sparse().format() != v1::SPARSE_FORMAT_CSR) {
      sorting = std::max(sorting, kSortBytesPerEntry * size.entries);
    }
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
  const double working = EstimateWorkingBytes(batch.request(), *sizes);
  return static_cast<int64_t>(std::min(0x1p62, uploaded + std::max(sorting, working)));
}

}  // namespace sparsed::cli
