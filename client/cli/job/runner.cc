#include "client/cli/job/runner.h"

#include <filesystem>

#include "absl/cleanup/cleanup.h"
#include "client/cli/job/inputs.h"
#include "client/formats/file.h"
#include "google/protobuf/util/json_util.h"
#include "kernels/core/status.h"
#include "proto/cpp/errors.h"

namespace sparsed::cli {
namespace {

bool IsOutOfMemory(const absl::Status& status) {
  return ReasonOf(status) == v1::ERROR_REASON_OUT_OF_MEMORY;
}

absl::Status PrepareToWrite(const std::string& file) {
  std::error_code told_below;
  std::filesystem::create_directories(std::filesystem::path(file).parent_path(), told_below);
  return formats::CheckWritable(file);
}

Json OutcomeOf(v1::StepResult step) {
  step.clear_outputs();
  google::protobuf::util::JsonPrintOptions options;
  options.preserve_proto_field_names = true;
  std::string text;
  const bool printed = google::protobuf::util::MessageToJsonString(step, &text, options).ok();
  return printed ? Json::parse(text) : Json();
}

absl::StatusOr<Operand> Stage(const Member& member, const JobInput& input, Source& source,
                              DType dtype, bool verify, BatchTransfer& transfer) {
  const Client& client = member.client;
  if (input.from.is_object) return OperandFor(source.word);
  const UploadOptions options{.keep_mapping = input.keep_mapping};
  if (IsReadOnly(client)) {
    SPARSED_ASSIGN_OR_RETURN(const HostObject object, TakeContents(input, source, dtype));
    return transfer.Send(object, source.word, options);
  }
  std::unique_lock finding(source.mutex);
  auto& [mutex, uploaded] = source.uploads[{member.index, dtype}];
  finding.unlock();
  const std::lock_guard lock(mutex);
  if (verify && uploaded && uploaded->ok()) {
    const absl::Status there = client.Stat((*uploaded)->ref()).status();
    if (!absl::IsNotFound(there)) SPARSED_RETURN_IF_ERROR(there);
    if (!there.ok()) uploaded.reset();
  }
  if (!uploaded || IsTransient(uploaded->status())) {
    const absl::StatusOr<HostObject> object = TakeContents(input, source, dtype);
    uploaded = object.ok() ? Upload(client, *object, source.word, options) : object.status();
  }
  SPARSED_RETURN_IF_ERROR(uploaded->status());
  return Resident(**uploaded);
}

}  // namespace

RunOutcome Runner::Run(JobRun& run) {
  const absl::Cleanup release = [&run] { run.inputs.clear(); };
  if (!run.fault.ok()) return {run.fault};

  RunOutcome outcome;
  std::vector<std::string> names;
  for (size_t i = 0; i < job_.outputs.size(); ++i) {
    if (job_.outputs[i].to.is_object) names.push_back(run.outputs[i]);
  }
  const std::vector<std::string> objects = ObjectsOf(run);
  std::string work;
  // One of several servers may have been down, or have restarted, since it was last used.
  bool verify = cluster_.size() > 1;
  const auto start = [&]() -> absl::Status {
    // This comes before the inputs are read, so that one which changes meanwhile is never skipped.
    SPARSED_ASSIGN_OR_RETURN(work, DigestOfWork(run));
    outcome = {.skipped = IsUpToDate(run)};
    if (outcome.skipped) return absl::OkStatus();
    return RunOn(cluster_, objects, names, [&](const Assignment& member) {
      outcome = {};
      return Attempt(member, run, std::exchange(verify, true), outcome);
    });
  };
  const auto attempt = [&] {
    absl::Status status = recovery_.Run(objects, names, start);
    outcome.status = std::move(status);
    // What no other run needs is freed before the lock is, so that a run which waits has the room.
    for (const std::shared_ptr<Source>& source : run.inputs) {
      const std::lock_guard lock(source->mutex);
      if (source.use_count() == 1) source->uploads.clear();
    }
  };
  {
    const std::shared_lock beside_others(memory_);
    attempt();
  }
  if (IsOutOfMemory(outcome.status)) {
    const std::lock_guard alone(memory_);
    attempt();
  }
  if (outcome.status.ok() && !outcome.skipped && outcome.numerical_failures.empty()) {
    if (const auto digest = DigestWithOutputs(work, run); digest.ok()) journal_.Add(*digest);
  }
  return outcome;
}

bool Runner::IsUpToDate(const JobRun& run) const {
  if (force_ || journal_.empty()) return false;
  absl::StatusOr<std::string> digest = DigestOfWork(run);
  if (digest.ok()) digest = DigestWithOutputs(*digest, run);
  return digest.ok() && journal_.Has(*digest);
}

v1::ExecuteRequest Runner::RequestFor(const JobRun& run, const Client& client) const {
  v1::ExecuteRequest request = *job_.request;
  for (size_t i = 0; i < job_.outputs.size(); ++i) {
    const JobOutput& output = job_.outputs[i];
    v1::Output& listed = *request.mutable_steps(output.step)->add_outputs();
    listed.set_output(output.output);
    if (!output.to.is_object && IsReadOnly(client)) {
      listed.set_encoding(v1::ENCODING_BYTES);
      continue;
    }
    listed.set_keep(true);
    if (output.to.is_object) listed.set_name(run.outputs[i].substr(1));
    if (output.persist) listed.set_persist(*output.persist);
  }
  return request;
}

std::vector<std::string> Runner::ObjectsOf(const JobRun& run) const {
  std::vector<std::string> words;
  for (size_t i = 0; i < job_.inputs.size(); ++i) {
    if (job_.inputs[i].from.is_object) words.push_back(run.inputs[i]->word);
  }
  for (const Place& object : job_.objects) words.push_back(Expand(object.pattern, {}));
  return words;
}

absl::StatusOr<std::string> Runner::DigestOfWork(const JobRun& run) const {
  std::string parts = DigestOf(job_.request->SerializeAsString());
  for (size_t i = 0; i < job_.inputs.size(); ++i) {
    const JobInput& input = job_.inputs[i];
    Source& source = *run.inputs[i];
    const std::lock_guard lock(source.mutex);
    if (!source.digest || IsTransient(source.digest->status())) {
      source.digest = Fingerprint(input.from, source.word);
    }
    SPARSED_RETURN_IF_ERROR(source.digest->status());
    // The name decides the format and the member. The folder depends on where the job is run from.
    const std::string name =
        source.word.substr(formats::FileOf(source.word).string().find_last_of('/') + 1);
    parts += fmt::format(" {} {} {} {} {} {}", DigestOf(input.variable), DigestOf(name),
                         **source.digest, input.dtype ? DTypeName(*input.dtype) : "-",
                         static_cast<int>(input.as), input.keep_mapping);
    if (input.text.format) parts += fmt::format(" format {}", static_cast<int>(*input.text.format));
    if (input.text.base) parts += fmt::format(" base {}", *input.text.base);
  }
  for (const Place& object : job_.objects) {
    SPARSED_ASSIGN_OR_RETURN(const std::string fingerprint,
                             Fingerprint(object, Expand(object.pattern, {})));
    parts += " " + fingerprint;
  }
  return DigestOf(parts);
}

absl::StatusOr<std::string> Runner::DigestWithOutputs(std::string work, const JobRun& run) const {
  for (size_t i = 0; i < job_.outputs.size(); ++i) {
    const JobOutput& output = job_.outputs[i];
    SPARSED_ASSIGN_OR_RETURN(const std::string written, Fingerprint(output.to, run.outputs[i]));
    const std::string name = std::filesystem::path(run.outputs[i]).filename();
    work +=
        fmt::format(" {} {} {} {}", output.step, DigestOf(output.output), DigestOf(name), written);
    if (output.persist) work += *output.persist ? " persistent" : " transient";
  }
  return DigestOf(work);
}

absl::StatusOr<std::string> Runner::Fingerprint(const Place& place, const std::string& word) const {
  const auto find = [&]() -> absl::StatusOr<std::string> {
    if (!place.is_object) {
      absl::StatusOr<std::string> digest = DigestOfFile(formats::FileOf(word));
      if (absl::IsNotFound(digest.status()) && word.find('*') != std::string::npos) {
        digest = Invalid("no such file; to match many, write a {{placeholder}} in place of *");
      }
      return digest.ok() ? digest : WithContext(digest.status(), Escaped(word));
    }
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectRef ref, ParseObject(word));
    SPARSED_ASSIGN_OR_RETURN(const Copies copies, cluster_.Find(ref));
    const v1::ObjectInfo& info = copies.front().info;
    return info.version().empty() ? info.handle() : info.version();
  };
  absl::StatusOr<std::string> found = find();
  return found.ok() ? found : job_.At(place.line, found.status());
}

absl::Status Runner::Attempt(const Assignment& member, const JobRun& run, bool verify,
                             RunOutcome& outcome) const {
  const Client& client = member.client;
  for (size_t i = 0; i < job_.outputs.size(); ++i) {
    const Place& to = job_.outputs[i].to;
    const std::string& word = run.outputs[i];
    SPARSED_RETURN_IF_ERROR(
        job_.At(to.line, to.is_object ? CheckOutput(word) : PrepareToWrite(word)));
  }
  v1::ExecuteRequest request = RequestFor(run, client);
  SPARSED_ASSIGN_OR_RETURN(const InputTypes types, InspectInputs(job_, run, client));
  BatchTransfer transfer(client);
  for (size_t i = 0; i < job_.inputs.size(); ++i) {
    const JobInput& input = job_.inputs[i];
    const absl::StatusOr<Operand> operand = Stage(
        member, input, *run.inputs[i], types.inputs.at(input.variable).dtype, verify, transfer);
    SPARSED_RETURN_IF_ERROR(job_.At(input.from.line, operand.status()));
    (*request.mutable_inputs())[input.variable] = *operand;
  }
  const absl::StatusOr<Results> results = client.Execute(std::move(request));
  if (!results.ok()) return job_.AtStep(results.status());
  SPARSED_RETURN_IF_ERROR(member.Publish());

  for (const v1::StepResult& step : results->response().steps()) {
    if (step.outcome_case() != v1::StepResult::OUTCOME_NOT_SET) {
      outcome.steps.push_back(OutcomeOf(step));
    }
    if (step.failure().empty()) continue;
    outcome.numerical_failures.push_back(fmt::format(
        "{}: line {}: {}", Escaped(job_.path), job_.LineOfStep(step.index()), step.failure()));
  }
  std::map<int, int> listed;  // Outputs so far, by step.
  for (size_t i = 0; i < job_.outputs.size(); ++i) {
    const JobOutput& output = job_.outputs[i];
    const OutputKey key{output.step, listed[output.step]++};
    const auto deliver = [&]() -> absl::StatusOr<Json> {
      if (output.to.is_object) return Summary(results->Kept(key).info());
      SPARSED_ASSIGN_OR_RETURN(const HostObject object,
                               Collect(client, *results, key, run.outputs[i]));
      return Write(run.outputs[i], object);
    };
    const absl::StatusOr<Json> summary = deliver();
    SPARSED_RETURN_IF_ERROR(job_.At(output.to.line, summary.status()));
    outcome.outputs.push_back(*summary);
  }
  return absl::OkStatus();
}

}  // namespace sparsed::cli
