#include "client/cli/operands.h"

#include <deque>
#include <filesystem>
#include <set>

#include "client/cli/progress_bar.h"
#include "client/cli/recovery.h"
#include "client/formats/file.h"
#include "kernels/core/status.h"

namespace sparsed::cli {
namespace {

bool IsHandle(const std::string& word) { return word.starts_with("obj:"); }

std::string Label(const char* verb, const std::string& file) {
  return fmt::format("{} {}", verb, Escaped(std::filesystem::path(file).filename().string()));
}

absl::StatusOr<HostObject> Converted(HostObject object, As as, bool text) {
  if (as == As::kItself) return object;
  if (const auto* sparse = std::get_if<HostSparse>(&object)) {
    if (IsSparsePlace(as)) return object;
    SPARSED_ASSIGN_OR_RETURN(object, formats::ToDense(*sparse));
  }
  auto& array = std::get<HostDense>(object);
  if (as == As::kSparse || as == As::kPattern) return formats::ToSparse(array);
  Shape& shape = array.shape;
  if (as == As::kMatrix || as == As::kBlocks) {
    if (shape.size() == 1) shape.push_back(1);
  } else if (shape.size() == 2) {
    const bool flat = as == As::kVector ? std::ranges::count(shape, 1) > 0 : text && shape[1] == 1;
    if (flat) shape = {ElementCount(shape)};
  }
  return object;
}

// No sparse matrix holds f16, so such a cast comes after the conversion. On the way into blocks the
// server makes it, and here it only finds the values that do not fit.
absl::StatusOr<HostObject> ConvertedAndCast(HostObject read, As as, bool text,
                                            std::optional<DType> dtype) {
  SPARSED_ASSIGN_OR_RETURN(HostObject object, Converted(std::move(read), as, text));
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

absl::StatusOr<Operand> OperandFor(const std::string& word) {
  SPARSED_ASSIGN_OR_RETURN(const v1::ObjectRef ref, ParseObject(word));
  Operand operand;
  ref.has_name() ? operand.set_name(ref.name()) : operand.set_handle(ref.handle());
  return operand;
}

std::string ResolvedPath(const std::string& path) {
  namespace fs = std::filesystem;
  // weakly_canonical stops at the first part that is absent, and follows no dangling link.
  constexpr int kMaxLinks = 40;
  const fs::path whole = fs::absolute(path);
  std::deque<fs::path> parts(whole.begin(), whole.end());
  fs::path resolved;
  for (int links = 0; !parts.empty();) {
    const fs::path next = (resolved / parts.front()).lexically_normal();
    parts.pop_front();
    std::error_code no_link;
    const fs::path target = fs::read_symlink(next, no_link);
    if (no_link || ++links > kMaxLinks) {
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

std::optional<formats::TextFormat> ParseTextFormat(const std::string& name) {
  if (name == "edges") return formats::TextFormat::kEdges;
  if (name == "triplets") return formats::TextFormat::kTriplets;
  if (name == "table") return formats::TextFormat::kTable;
  return std::nullopt;
}

absl::StatusOr<HostObject> ReadOperand(const std::string& file, std::optional<DType> dtype, As as,
                                       const formats::TextOptions& text) {
  ProgressBar bar(Label("reading", file));
  const bool late = dtype && !IsReal(*dtype) && as != As::kSparse && as != As::kPattern;
  SPARSED_ASSIGN_OR_RETURN(HostObject read,
                           formats::ReadFile(file, {.dtype = late ? std::nullopt : dtype,
                                                    .progress = bar.callback(),
                                                    .text = text,
                                                    .needs_sparse = IsSparsePlace(as)}));
  absl::StatusOr<HostObject> object =
      ConvertedAndCast(std::move(read), as, formats::IsText(file), late ? dtype : std::nullopt);
  return object.ok() ? object : WithContext(object.status(), Escaped(file));
}

absl::StatusOr<RemoteObject> Upload(const Client& client, const HostObject& object,
                                    const std::string& label, UploadOptions options) {
  ProgressBar bar(Label("uploading", label));
  options.progress = bar.callback();
  absl::StatusOr<RemoteObject> remote = client.Upload(object, options);
  return remote.ok() ? remote : WithContext(remote.status(), Escaped(label));
}

UploadOptions UploadAs(const std::string& name, std::optional<bool> persist) {
  return {.name = name, .persist = persist.value_or(false), .transient = !persist.value_or(true)};
}

absl::StatusOr<Json> Store(const Cluster& cluster, const HostObject& object,
                           const std::string& label, UploadOptions options,
                           const Placement& placement) {
  ProgressBar bar(Label("uploading", label));
  options.progress = bar.callback();
  absl::StatusOr<Copies> copies;
  const auto put = [&] { return (copies = cluster.Put(object, options, placement)).status(); };
  SPARSED_RETURN_IF_ERROR(WithContext(Recovery(cluster).Run({}, {}, put), Escaped(label)));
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

}  // namespace sparsed::cli
