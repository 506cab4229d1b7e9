#include "client/cli/staged.h"

#include <algorithm>
#include <random>

#include "absl/strings/match.h"
#include "client/formats/file_type.h"
#include "kernels/core/periodic.h"
#include "kernels/core/status.h"
#include "proto/cpp/arrays.h"
#include "proto/cpp/errors.h"

namespace sparsed::cli {
namespace {

bool IsMismatch(const absl::Status& status) {
  return ReasonOf(status) == v1::ERROR_REASON_OPERAND_MISMATCH;
}

// SciPy saves a vector for MATLAB as one row.
bool IsMatlabRow(const std::string& file, const HostObject& object) {
  const auto* array = std::get_if<HostDense>(&object);
  return array != nullptr && array->shape.size() == 2 && array->shape[0] == 1 &&
         formats::TypeOf(formats::FileOf(file)).format == formats::Format::kMat;
}

}  // namespace

absl::StatusOr<const Staged::Input*> Staged::Add(const std::string& word, As as) {
  if (word.empty()) return nullptr;
  if (const auto found = inputs_.find({word, as}); found != inputs_.end()) return &found->second;
  Input input;
  if (IsObject(word)) {
    SPARSED_ASSIGN_OR_RETURN(input.operand, OperandFor(word));
  } else {
    const bool applies = IsSparsePlace(as) || text_.format == formats::TextFormat::kTable;
    absl::StatusOr<HostObject> read =
        ReadOperand(word, dtype_, as, applies ? text_ : formats::TextOptions());
    if (!applies && text_.format && absl::StrContains(read.status().message(), "--format")) {
      return Invalid(
          "{}; here --format is the sparse matrix's, so give it to `sparsectl convert` "
          "for this file first",
          std::string(read.status().message()));
    }
    SPARSED_ASSIGN_OR_RETURN(HostObject object, std::move(read));
    if (as == As::kDense && IsMatlabRow(word, object)) {
      SPARSED_RETURN_IF_ERROR(StatObjects());
      const auto needs_more_rows = [](const auto& added) {
        return added.first.second == As::kSparse && std::ranges::count(added.second.shape, 1) == 0;
      };
      Shape& shape = std::get<HostDense>(object).shape;
      if (std::ranges::any_of(inputs_, needs_more_rows)) shape.erase(shape.begin());
    }
    SPARSED_ASSIGN_OR_RETURN(input.operand, transfer_.Send(object, word));
    input.dtype = ValuesOf(object).dtype();
    input.shape = Summary(word, object)["shape"].get<Shape>();
  }
  return &(inputs_[{word, as}] = std::move(input));
}

absl::Status Staged::StatObjects() {
  for (auto& [added, input] : inputs_) {
    const auto& [word, as] = added;
    if (input.dtype || as == As::kPattern) continue;
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectRef ref, ParseObject(word));
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectInfo info, client_.Stat(ref));
    SPARSED_ASSIGN_OR_RETURN(const DType dtype, FromMessage(info.dtype()));
    if (dtype_ && Promote(dtype, *dtype_) != *dtype_) {
      return Invalid("--dtype asks for {}, but {} is {}, and only files are rounded",
                     DTypeName(*dtype_), Escaped(word), DTypeName(dtype));
    }
    input.dtype = dtype;
    input.shape.assign(info.shape().begin(), info.shape().end());
    input.block_size = info.block_size();
  }
  return absl::OkStatus();
}

std::optional<DType> Staged::RealTypeOf(std::initializer_list<const Input*> inputs) const {
  DType dtype = dtype_.value_or(DType::kBool);
  for (const Input* input : inputs) {
    if (input == nullptr) continue;
    if (!input->dtype) return std::nullopt;
    dtype = Promote(dtype, *input->dtype);
  }
  return RealTypeFor(dtype);
}

Operand Staged::Widened(BatchBuilder& batch, const Input& input, std::optional<DType> dtype) {
  if (!dtype || !input.dtype || input.dtype == dtype) return input.operand;
  if (Promote(*input.dtype, *dtype) == *dtype) return batch.Cast(input.operand, *dtype);
  needs_dtype_flag_ = true;
  return input.operand;
}

Operand Staged::WidenedLike(BatchBuilder& batch, const Input& input, const Input& like,
                            std::optional<DType> dtype) {
  const auto is_column = [](const Shape& shape) { return shape.size() == 2 && shape[1] == 1; };
  Operand widened = Widened(batch, input, dtype);
  if (input.shape.size() == 1 && is_column(like.shape)) return batch.Reshape(widened, {-1, 1});
  if (like.shape.size() == 1 && is_column(input.shape)) return batch.Reshape(widened, {-1});
  return widened;
}

Operand Staged::InBlocks(BatchBuilder& batch, const Input& matrix, int64_t block_size) {
  if (matrix.block_size == block_size) return Widened(batch, matrix, dtype_);
  needs_dtype_flag_ |=
      !dtype_ && matrix.dtype && Promote(*matrix.dtype, DType::kF32) != DType::kF32;
  return batch.ToBlocks(matrix.operand, block_size, dtype_);
}

absl::StatusOr<Results> Staged::ExecuteWatched(BatchBuilder& batch) {
  if (show_progress_ == nullptr || !ProgressBar::IsVisible()) return client_.Execute(batch);
  std::random_device random;
  const std::string id = fmt::format("{}-{:x}-{:x}-{:x}", bar_label_, random(), random(), random());
  batch.request().set_request_id(id);
  ProgressBar bar(bar_label_);
  const std::jthread watcher = Periodically(ProgressBar::kRedrawTime, [&] {
    const auto progress = client_.ProgressOf(id, {.timeout = std::chrono::seconds(1)});
    if (progress.ok()) show_progress_(*progress, bar);
  });
  absl::StatusOr<Results> results = client_.Execute(batch);
  if (ReasonOf(results.status()) != v1::ERROR_REASON_CANCELLED) return results;
  // The connection broke, and the server would answer CANCELLED to this id again.
  batch.request().clear_request_id();
  return client_.Execute(batch);
}

absl::StatusOr<Results> Staged::Execute(BatchBuilder& batch) {
  batch.request().set_timings(true);
  batch.request().mutable_steps()->rbegin()->clear_id();  // It would only clutter an error.
  absl::StatusOr<Results> outcome = ExecuteWatched(batch);
  if (needs_dtype_flag_ && IsMismatch(outcome.status())) {
    return Invalid("{}; --dtype casts the values of files",
                   std::string(outcome.status().message()));
  }
  if (outcome.ok()) transfer_.Release();
  return outcome;
}

absl::StatusOr<Json> Staged::Deliver(const Results& results, OutputKey key,
                                     const std::string& output) const {
  const v1::Timing& timing = results.StepOf(key).timing();
  if (IsObject(output)) return WithTiming(Summary(results.Kept(key).info()), timing);
  SPARSED_ASSIGN_OR_RETURN(const HostObject object, Receive(results, key, output));
  SPARSED_ASSIGN_OR_RETURN(Json summary, Write(output, object));
  return WithTiming(std::move(summary), timing);
}

absl::Status Staged::Run(absl::FunctionRef<Result(BatchBuilder&)> build, const Destination& output,
                         bool json) {
  const auto run = [&]() -> absl::Status {
    BatchBuilder batch;
    const OutputKey key = Keep(batch, build(batch), output);
    SPARSED_ASSIGN_OR_RETURN(const Results results, Execute(batch));
    SPARSED_ASSIGN_OR_RETURN(const Json summary, Deliver(results, key, output.word));
    PrintSummary(summary, json);
    return absl::OkStatus();
  };
  const auto is_known = [](const auto& added) { return added.second.dtype.has_value(); };
  // A token that can keep no result needs the shapes, for its size.
  if (!dtype_ && !IsReadOnly(client_) && std::ranges::none_of(inputs_, is_known)) {
    if (absl::Status status = run(); !IsMismatch(status)) return status;
  }
  SPARSED_RETURN_IF_ERROR(StatObjects());
  return run();
}

}  // namespace sparsed::cli
