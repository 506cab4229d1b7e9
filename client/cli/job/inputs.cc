#include "client/cli/job/inputs.h"

#include <utility>

#include "client/cli/job/promotion.h"
#include "client/cli/job/text_columns.h"
#include "client/cpp/internal/host_message.h"
#include "client/formats/binary/elements.h"
#include "client/formats/file.h"
#include "kernels/core/status.h"

namespace sparsed::cli {
namespace {

Operand OutlineOf(const HostObject& object) {
  const v1::Contents contents = ToMessage(object, /*with_elements=*/false);
  Operand operand;
  if (contents.has_dense()) *operand.mutable_dense() = contents.dense();
  if (contents.has_sparse()) *operand.mutable_sparse() = contents.sparse();
  return operand;
}

Operand OutlineAs(DType dtype, const Source& source) {
  Operand outline = source.outline->value();
  v1::Array& values = outline.has_sparse() ? *outline.mutable_sparse()->mutable_values()
                                           : *outline.mutable_dense()->mutable_values();
  values.set_dtype(ToMessage(dtype));
  return outline;
}

absl::StatusOr<InputType> TypeOfFile(const JobInput& input, Source& source) {
  const std::lock_guard lock(source.mutex);
  if (!source.outline) {
    absl::StatusOr<HostObject> read = ReadOperand(source.word, input.dtype, input.as, input.text);
    source.outline = read.ok() ? absl::StatusOr<Operand>(OutlineOf(*read)) : read.status();
    if (read.ok()) source.contents = *std::move(read);
  }
  SPARSED_RETURN_IF_ERROR(source.outline->status());
  InputType type = InputType::Of(**source.outline);
  type.may_be_column =
      type.shape.size() == 1 && input.as != As::kVector && formats::IsText(source.word);
  return type;
}

absl::StatusOr<InputType> TypeOfObject(const Client& client, const std::string& word) {
  SPARSED_ASSIGN_OR_RETURN(const v1::ObjectRef ref, ParseObject(word));
  SPARSED_ASSIGN_OR_RETURN(const v1::ObjectInfo info, client.Stat(ref));
  return InputType::Of(info);
}

absl::Status CheckTextColumns(const Job& job, const JobRun& run, const InputTypes& types,
                              const Client& client) {
  const auto from_text = [](const auto& input) { return input.second.may_be_column; };
  if (std::ranges::none_of(types.inputs, from_text)) return absl::OkStatus();
  SPARSED_ASSIGN_OR_RETURN(const auto results, CheckSteps(job, run, types, *job.request, client));
  const v1::Step* step = FindDoubtfulBroadcast(*job.request, types, results);
  if (step == nullptr) return absl::OkStatus();
  return job.At(job.lines.at(step),
                Invalid("a column of text was read as a vector, which would broadcast with a "
                        "column of the same length to a square; give its input `as: matrix` to "
                        "keep it a column, or `as: vector` if the square is meant"));
}

// An input has one type in all its steps, and some of them may need its integers exact.
absl::Status Widen(HostObject& object, DType dtype) {
  if (ValuesOf(object).dtype() != DType::kI64 || dtype != DType::kF64) {
    return formats::CastValues(object, dtype);
  }
  absl::StatusOr<HostArray> exact = formats::AsSparseValues(ValuesOf(object));
  if (absl::IsInvalidArgument(exact.status())) {
    return Invalid("{}; give the input `dtype: f64` to round it",
                   std::string(exact.status().message()));
  }
  SPARSED_ASSIGN_OR_RETURN(std::get<HostDense>(object).values, std::move(exact));
  return absl::OkStatus();
}

}  // namespace

absl::StatusOr<InputTypes> InspectInputs(const Job& job, const JobRun& run, const Client& client) {
  InputTypes types;
  for (size_t i = 0; i < job.inputs.size(); ++i) {
    const JobInput& input = job.inputs[i];
    Source& source = *run.inputs[i];
    const absl::StatusOr<InputType> type =
        input.from.is_object ? TypeOfObject(client, source.word) : TypeOfFile(input, source);
    SPARSED_RETURN_IF_ERROR(job.At(input.from.line, type.status()));
    types.inputs[input.variable] = *type;
  }
  for (const Place& object : job.objects) {
    const std::string word = Expand(object.pattern, {});
    if (types.objects.contains(word)) continue;
    const absl::StatusOr<InputType> type = TypeOfObject(client, word);
    SPARSED_RETURN_IF_ERROR(job.At(object.line, type.status()));
    types.objects[word] = *type;
  }

  const std::map<std::string, DType> promoted = PromotedTypes(*job.request, types);
  for (const JobInput& input : job.inputs) {
    if (input.from.is_object || input.dtype) continue;
    types.inputs[input.variable].dtype = promoted.at(input.variable);
  }
  SPARSED_RETURN_IF_ERROR(CheckTextColumns(job, run, types, client));
  return types;
}

absl::StatusOr<v1::PrepareResponse> CheckSteps(const Job& job, const JobRun& run,
                                               const InputTypes& types, v1::ExecuteRequest request,
                                               const Client& client) {
  BatchInputs examples;
  for (size_t i = 0; i < job.inputs.size(); ++i) {
    const JobInput& input = job.inputs[i];
    const Source& source = *run.inputs[i];
    SPARSED_ASSIGN_OR_RETURN(examples[input.variable],
                             input.from.is_object
                                 ? OperandFor(source.word)
                                 : OutlineAs(types.inputs.at(input.variable).dtype, source));
  }
  BatchBuilder batch;
  batch.request() = std::move(request);
  const absl::StatusOr<PreparedBatch> prepared = client.Prepare(batch, examples);
  if (!prepared.ok()) return job.AtStep(prepared.status());
  return prepared->info();
}

absl::StatusOr<HostObject> TakeContents(const JobInput& input, Source& source, DType dtype) {
  std::unique_lock lock(source.mutex);
  std::optional<HostObject> object = std::exchange(source.contents, std::nullopt);
  const bool promoted = InputType::Of(source.outline->value()).dtype != dtype;
  lock.unlock();
  if (!object) {
    SPARSED_ASSIGN_OR_RETURN(object, ReadOperand(source.word, input.dtype, input.as, input.text));
  }
  if (promoted) SPARSED_RETURN_IF_ERROR(WithContext(Widen(*object, dtype), Escaped(source.word)));
  return *std::move(object);
}

}  // namespace sparsed::cli
