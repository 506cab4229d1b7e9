#include "client/cli/job/inputs.h"

#include <utility>

#include "client/cli/job/promotion.h"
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

absl::StatusOr<Size> SizeOfFile(const JobInput& input, Source& source) {
  const std::lock_guard lock(source.mutex);
  if (!source.outline) {
    absl::StatusOr<HostObject> read = ReadOperand(source.word, input.dtype, input.as);
    source.outline = read.ok() ? absl::StatusOr<Operand>(OutlineOf(*read)) : read.status();
    if (read.ok()) source.contents = *std::move(read);
  }
  SPARSED_RETURN_IF_ERROR(source.outline->status());
  Size size = Size::Of(**source.outline);
  size.may_be_column =
      size.shape.size() == 1 && input.as != As::kVector && formats::IsText(source.word);
  return size;
}

absl::StatusOr<Size> SizeOfObject(const Client& client, const std::string& word) {
  SPARSED_ASSIGN_OR_RETURN(const v1::ObjectRef ref, ParseObject(word));
  SPARSED_ASSIGN_OR_RETURN(const v1::ObjectInfo info, client.Stat(ref));
  return Size::Of(info);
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

absl::StatusOr<OperandSizes> InspectInputs(const Job& job, const JobRun& run,
                                           const Client& client) {
  OperandSizes sizes;
  for (size_t i = 0; i < job.inputs.size(); ++i) {
    const JobInput& input = job.inputs[i];
    Source& source = *run.inputs[i];
    const absl::StatusOr<Size> size =
        input.from.is_object ? SizeOfObject(client, source.word) : SizeOfFile(input, source);
    SPARSED_RETURN_IF_ERROR(job.At(input.from.line, size.status()));
    sizes.inputs[input.variable] = *size;
  }
  for (const Place& object : job.objects) {
    const std::string word = Expand(object.pattern, {});
    if (sizes.objects.contains(word)) continue;
    const absl::StatusOr<Size> size = SizeOfObject(client, word);
    SPARSED_RETURN_IF_ERROR(job.At(object.line, size.status()));
    sizes.objects[word] = *size;
  }

  if (const v1::Step* step = FindDoubtfulBroadcast(*job.request, sizes)) {
    return job.At(job.lines.at(step),
                  Invalid("a column of text was read as a vector, which would broadcast with a "
                          "column of the same length to a square; give its input `as: matrix` to "
                          "keep it a column, or `as: vector` if the square is meant"));
  }
  const std::map<std::string, DType> promoted = PromotedTypes(*job.request, sizes);
  for (const JobInput& input : job.inputs) {
    if (input.from.is_object || input.dtype) continue;
    sizes.inputs[input.variable].dtype = promoted.at(input.variable);
  }
  return sizes;
}

absl::StatusOr<HostObject> TakeContents(const JobInput& input, Source& source, DType dtype) {
  std::unique_lock lock(source.mutex);
  std::optional<HostObject> object = std::exchange(source.contents, std::nullopt);
  const bool promoted = Size::Of(source.outline->value()).dtype != dtype;
  lock.unlock();
  if (!object) {
    SPARSED_ASSIGN_OR_RETURN(object, ReadOperand(source.word, input.dtype, input.as));
  }
  if (promoted) SPARSED_RETURN_IF_ERROR(WithContext(Widen(*object, dtype), Escaped(source.word)));
  return *std::move(object);
}

}  // namespace sparsed::cli
