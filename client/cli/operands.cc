#include "client/cli/operands.h"

#include <deque>
#include <filesystem>
#include <set>

#include "client/cli/progress_bar.h"
#include "client/formats/file.h"
#include "kernels/core/status.h"
#include "proto/cpp/arrays.h"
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

absl::Status RunOn(const Cluster& cluster, const std::vector<std::string>& operands,
                   const std::vector<std::string>& outputs, Cluster::Work work) {
  std::vector<v1::ObjectRef> reads;
  for (const std::string& word : std::set(operands.begin(), operands.end())) {
    if (const auto ref = ParseObject(word); ref.ok() && IsObject(word)) reads.push_back(*ref);
  }
  std::vector<std::string> writes;
  for (const std::string& word : outputs) {
    if (word.starts_with('@') && ParseObject(word).ok()) writes.push_back(word.substr(1));
  }
  return cluster.Run(reads, writes, work);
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

absl::StatusOr<Json> Store(const Cluster& cluster, const HostObject& object,
                           const std::string& label, UploadOptions options,
                           const Placement& placement) {
  ProgressBar bar(Label("uploading", label));
  options.progress = bar.callback();
  const absl::StatusOr<Copies> copies = cluster.Put(object, options, placement);
  if (!copies.ok()) return WithContext(copies.status(), Escaped(label));
  return Summary(cluster, *copies);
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

absl::StatusOr<HostObject> Collect(const Client& client, const Results& results, OutputKey key,
                                   const std::string& label) {
  if (!results.StepOf(key).outputs(key.index).has_object()) return results.Fetched(key);
  ProgressBar bar(Label("downloading", label));
  return client.Download(results.Kept(key).ref(), bar.callback());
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
  if (!files_.contains({word, as})) {
    SPARSED_ASSIGN_OR_RETURN(const HostObject object, ReadOperand(word, dtype_, as));
    SPARSED_ASSIGN_OR_RETURN(Operand operand, carrier_.Send(object, word));
    files_[{word, as}] = {std::move(operand), Summary(word, object)["shape"].get<Shape>(),
                          ValuesOf(object).dtype()};
  }
  return files_[{word, as}].operand;
}

Staged::Outline Staged::OutlineOf(const std::string& word, As as) const {
  if (!IsReadOnly(client_)) return {};
  if (const auto file = files_.find({word, as}); file != files_.end()) {
    return {file->second.shape, SizeOf(file->second.dtype)};
  }
  const auto info = client_.Stat(ParseObject(word).value_or(v1::ObjectRef()));
  if (!info.ok()) return {};
  return {Shape(info->shape().begin(), info->shape().end()),
          SizeOf(FromMessage(info->dtype()).value_or(DType::kF64))};
}

bool Staged::WouldACastHelp() const {
  if (makes_blocks_ && dtype_) return false;
  std::set<v1::DType> dtypes;
  for (const auto& [read_as, file] : files_) {
    if (read_as.second != As::kPattern) dtypes.insert(ToMessage(file.dtype));
  }
  for (const v1::ObjectRef& ref : objects_) {
    if (const auto info = client_.Stat(ref); info.ok()) dtypes.insert(info->dtype());
  }
  return dtypes.size() > 1 || (makes_blocks_ && dtypes.contains(v1::D_TYPE_F64));
}

absl::StatusOr<Results> Staged::Execute(BatchBuilder& batch) {
  batch.request().set_timings(true);
  batch.request().mutable_steps()->rbegin()->clear_id();  // It would only clutter an error.
  if (dtype_ && files_.empty()) return Invalid("--dtype casts files, and no operand is one");
  absl::StatusOr<Results> outcome = client_.Execute(batch);
  if (ReasonOf(outcome.status()) == v1::ERROR_REASON_OPERAND_MISMATCH && WouldACastHelp()) {
    return Invalid("{}; --dtype casts the values of files",
                   std::string(outcome.status().message()));
  }
  if (outcome.ok()) carrier_.Release();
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

absl::Status Staged::Run(BatchBuilder& batch, const Operand& result, const std::string& output,
                         bool json, int64_t bytes) {
  const OutputKey key = Keep(batch, result, output, bytes);
  SPARSED_ASSIGN_OR_RETURN(const Results results, Execute(batch));
  SPARSED_ASSIGN_OR_RETURN(const Json summary, Deliver(results, key, output));
  PrintSummary(summary, json);
  return absl::OkStatus();
}

}  // namespace sparsed::cli
