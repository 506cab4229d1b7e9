#include "client/cli/operands.h"

#include <deque>
#include <filesystem>
#include <set>

#include "client/cli/progress_bar.h"
#include "client/formats/file.h"
#include "kernels/core/status.h"
#include "proto/cpp/errors.h"

namespace sparsed::cli {
namespace {

bool IsHandle(const std::string& word) { return word.starts_with("obj:"); }

std::string Label(const char* verb, const std::string& file) {
  return fmt::format("{} {}", verb, Escaped(std::filesystem::path(file).filename().string()));
}

absl::StatusOr<HostObject> Converted(HostObject object, As as) {
  const auto* sparse = std::get_if<HostSparse>(&object);
  if (as == As::kVector) {
    SPARSED_ASSIGN_OR_RETURN(object, Converted(std::move(object), As::kDense));
    Shape& shape = std::get<HostDense>(object).shape;
    if (shape.size() == 2 && std::ranges::count(shape, 1) > 0) shape = {ElementCount(shape)};
    return object;
  }
  if (as == As::kDense && sparse != nullptr) return formats::ToDense(*sparse);
  if ((as == As::kSparse || as == As::kPattern) && sparse == nullptr)
    return formats::ToSparse(std::get<HostDense>(object));
  return object;
}

// No sparse matrix holds f16, so such a cast comes after the conversion. On the way into blocks the
// server makes it, and here it only finds the values that do not fit.
absl::StatusOr<HostObject> ConvertedAndCast(HostObject read, As as, std::optional<DType> dtype) {
  SPARSED_ASSIGN_OR_RETURN(HostObject object, Converted(std::move(read), as));
  if (!dtype) return object;
  const bool later = as == As::kBlocks && std::holds_alternative<HostSparse>(object);
  SPARSED_RETURN_IF_ERROR(later ? ValuesOf(object).Cast(*dtype).status()
                                : formats::CastValues(object, *dtype));
  return object;
}

}  // namespace

bool IsObject(const std::string& word) { return word.starts_with('@') || IsHandle(word); }

absl::Status CheckName(const std::string& name) {
  if (name.empty()) return Invalid("a name cannot be empty");
  try {
    Json(name).dump();
  } catch (const Json::type_error&) {
    return Invalid("a name must be UTF-8, and {} is not", Quoted(name));
  }
  return absl::OkStatus();
}

absl::StatusOr<v1::ObjectRef> ParseObject(const std::string& word) {
  const std::string name = word.substr(word.starts_with('@') ? 1 : 0);
  SPARSED_RETURN_IF_ERROR(CheckName(name));
  return IsHandle(word) ? ByHandle(word) : ByName(name);
}

std::string ResolvedPath(const std::string& path) {
  namespace fs = std::filesystem;
  // weakly_canonical stops at the first part that is absent, and follows no dangling link.
  constexpr int kMostLinks = 40;
  const fs::path whole = fs::absolute(path);
  std::deque<fs::path> parts(whole.begin(), whole.end());
  fs::path resolved;
  for (int links = 0; !parts.empty();) {
    const fs::path next = (resolved / parts.front()).lexically_normal();
    parts.pop_front();
    std::error_code no_link;
    const fs::path target = fs::read_symlink(next, no_link);
    if (no_link || ++links > kMostLinks) {
      resolved = next;
    } else {
      parts.insert(parts.begin(), target.begin(), target.end());
    }
  }
  return resolved;
}

absl::Status CheckOutput(const std::string& word) {
  if (IsHandle(word)) return Invalid("-o takes a file or @name: an object never changes");
  return IsObject(word) ? CheckName(word.substr(1)) : formats::CheckWritable(word);
}

absl::Status CheckOutputs(const std::vector<std::string>& words) {
  std::set<std::string> places;
  for (const std::string& word : words) {
    if (word.empty()) continue;
    SPARSED_RETURN_IF_ERROR(CheckOutput(word));
    if (!places.insert(IsObject(word) ? word : ResolvedPath(word)).second) {
      return Invalid("two outputs go to {}", Quoted(word));
    }
  }
  return absl::OkStatus();
}

absl::StatusOr<HostObject> ReadOperand(const std::string& file, std::optional<DType> dtype, As as) {
  ProgressBar bar(Label("reading", file));
  const bool late = dtype && !IsReal(*dtype) && as != As::kSparse && as != As::kPattern;
  SPARSED_ASSIGN_OR_RETURN(HostObject read,
                           formats::ReadFile(file, {late ? std::nullopt : dtype, bar.callback()}));
  absl::StatusOr<HostObject> object =
      ConvertedAndCast(std::move(read), as, late ? dtype : std::nullopt);
  return object.ok() ? object : WithContext(object.status(), Escaped(file));
}

absl::StatusOr<RemoteObject> Upload(const Client& client, const HostObject& object,
                                    const std::string& label, UploadOptions options) {
  ProgressBar bar(Label("uploading", label));
  options.progress = bar.callback();
  absl::StatusOr<RemoteObject> remote = client.Upload(object, options);
  return remote.ok() ? remote : WithContext(remote.status(), Escaped(label));
}

absl::StatusOr<Json> Write(const std::string& file, const HostObject& object) {
  if (const auto* blocks = std::get_if<HostSparse>(&object); blocks && blocks->block_size != 0) {
    SPARSED_ASSIGN_OR_RETURN(const HostSparse plain, formats::WithoutBlocks(*blocks));
    return Write(file, plain);
  }
  SPARSED_RETURN_IF_ERROR(formats::WriteFile(file, object));
  Json summary = Summary(file, object);
  if (const auto* sparse = std::get_if<HostSparse>(&object);
      sparse && !formats::HoldsSparse(file)) {
    summary["kind"] = "dense";
    summary["entries"] = sparse->rows * sparse->columns;
  }
  return summary;
}

absl::StatusOr<Json> Save(const Client& client, const v1::ObjectRef& ref, const std::string& file) {
  ProgressBar bar(Label("downloading", file));
  SPARSED_ASSIGN_OR_RETURN(const HostObject object, client.Download(ref, bar.callback()));
  return Write(file, object);
}

absl::StatusOr<Operand> Staged::AddBlocks(const std::string& word, int64_t block_size,
                                          BatchBuilder& batch) {
  SPARSED_ASSIGN_OR_RETURN(Operand matrix, Add(word, As::kBlocks));
  if (IsObject(word)) {
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectInfo info, client_.Stat(objects_.back()));
    if (info.block_size() == block_size) return matrix;
  }
  makes_blocks_ = true;
  return batch.ToBlocks(matrix, block_size, IsObject(word) ? std::nullopt : dtype_);
}

absl::StatusOr<Operand> Staged::Add(const std::string& word, As as) {
  if (IsObject(word)) {
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectRef ref, ParseObject(word));
    if (as != As::kPattern) objects_.push_back(ref);
    Operand operand;
    ref.has_name() ? operand.set_name(ref.name()) : operand.set_handle(ref.handle());
    return operand;
  }
  if (!uploads_.contains({word, as})) {
    SPARSED_ASSIGN_OR_RETURN(const HostObject object, ReadOperand(word, dtype_, as));
    SPARSED_ASSIGN_OR_RETURN(RemoteObject uploaded, Upload(client_, object, word));
    uploads_[{word, as}] = std::move(uploaded);
  }
  return Resident(uploads_[{word, as}]);
}

bool Staged::WouldACastHelp() const {
  if (makes_blocks_ && dtype_) return false;
  std::set<v1::DType> dtypes;
  for (const auto& [file, upload] : uploads_) {
    if (file.second != As::kPattern) dtypes.insert(upload.info().dtype());
  }
  for (const v1::ObjectRef& ref : objects_) {
    if (const auto info = client_.Stat(ref); info.ok()) dtypes.insert(info->dtype());
  }
  return dtypes.size() > 1 || (makes_blocks_ && dtypes.contains(v1::D_TYPE_F64));
}

OutputKey Staged::Keep(BatchBuilder& batch, const Operand& result, const std::string& output) {
  return batch.Keep(result, IsObject(output) ? output.substr(1) : "");
}

absl::StatusOr<Results> Staged::Execute(BatchBuilder& batch) {
  batch.request().set_timings(true);
  batch.request().mutable_steps()->rbegin()->clear_id();  // It would only clutter an error.
  if (dtype_ && uploads_.empty()) return Invalid("--dtype casts files, and no operand is one");
  absl::StatusOr<Results> outcome = client_.Execute(batch);
  if (ReasonOf(outcome.status()) == v1::ERROR_REASON_OPERAND_MISMATCH && WouldACastHelp()) {
    return Invalid("{}; --dtype casts the values of files",
                   std::string(outcome.status().message()));
  }
  uploads_.clear();
  return outcome;
}

absl::StatusOr<Json> Staged::Deliver(const Results& results, OutputKey key,
                                     const std::string& output) const {
  Json summary = Summary(results.Kept(key).info());
  if (!IsObject(output)) {
    SPARSED_ASSIGN_OR_RETURN(summary, Save(client_, results.Kept(key).ref(), output));
  }
  summary["algorithm"] = results.StepOf(key).timing().algorithm();
  summary["gpu_us"] = results.StepOf(key).timing().gpu_us();
  return summary;
}

absl::Status Staged::Run(BatchBuilder& batch, const Operand& result, const std::string& output,
                         bool json) {
  const OutputKey key = Keep(batch, result, output);
  SPARSED_ASSIGN_OR_RETURN(const Results results, Execute(batch));
  SPARSED_ASSIGN_OR_RETURN(const Json summary, Deliver(results, key, output));
  PrintSummary(summary, json);
  return absl::OkStatus();
}

}  // namespace sparsed::cli
