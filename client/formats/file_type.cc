#include "client/formats/file_type.h"

#include <array>
#include <vector>

#include "absl/strings/ascii.h"
#include "client/formats/file.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

struct Extension {
  std::string_view text;
  Format format;
};

constexpr auto kExtensions = std::to_array<Extension>({
    {".mtx", Format::kMatrixMarket},
    {".mm", Format::kMatrixMarket},
    {".npy", Format::kNpy},
    {".npz", Format::kNpz},
    {".safetensors", Format::kSafetensors},
    {".csv", Format::kCsv},
    {".tsv", Format::kTsv},
    {".txt", Format::kTxt},
    {".dat", Format::kTxt},
    {".edges", Format::kEdges},
    {".el", Format::kEdges},
    {".edgelist", Format::kEdges},
    {".mat", Format::kMat},
    {".tar", Format::kArchive},
    {".tgz", Format::kArchive},
    {".zip", Format::kArchive},
});

// These only hide the extension before them. A file's first bytes tell how it is compressed.
constexpr auto kCompressions = std::to_array<std::string_view>(
    {".gz", ".xz", ".bz2", ".zst", ".zstd", ".lz4", ".lzma", ".lz", ".lzo", ".lrz", ".z", ".uu"});

bool HasMembers(Format format) {
  return format == Format::kSafetensors || format == Format::kNpz || format == Format::kMat ||
         format == Format::kArchive;
}

// The member of an archive, which is a file with a format of its own, or else the file.
std::filesystem::path Innermost(const Location& location) {
  const Format format = TypeOf(location.file).format;
  const bool in_archive = location.member && (format == Format::kArchive || !HasMembers(format));
  return in_archive ? std::filesystem::path(*location.member) : location.file;
}

}  // namespace

FileType TypeOf(const std::filesystem::path& path) {
  FileType type{.stem = path.filename().string()};
  const auto remove = [&](std::string_view extension) {
    if (!absl::AsciiStrToLower(type.stem).ends_with(extension)) return false;
    type.stem.resize(type.stem.size() - extension.size());
    return true;
  };
  for (const std::string_view compression : kCompressions) {
    if (type.compression.empty() && remove(compression)) type.compression = compression;
  }
  for (const Extension& extension : kExtensions) {
    if (type.format == Format::kUnknown && remove(extension.text)) type.format = extension.format;
  }
  return type;
}

bool IsWritable(Format format) {
  return format != Format::kUnknown && format != Format::kEdges && format != Format::kMat &&
         format != Format::kArchive;
}

TableKind TableKindOf(Format format) {
  if (format == Format::kCsv) return TableKind::kCsv;
  return format == Format::kTsv ? TableKind::kTsv : TableKind::kTxt;
}

absl::Status UnknownExtension(bool writing) {
  std::vector<std::string_view> known;
  for (const Extension& extension : kExtensions) {
    if (IsWritable(extension.format) || !writing) known.push_back(extension.text);
  }
  return Invalid(
      "the extension names no known format{}; use one of {}, {}", writing ? " to write" : "",
      fmt::join(known, ", "),
      writing ? "with .gz or .xz after it for text" : "or say with --format what its text holds");
}

Location Locate(const std::filesystem::path& path) {
  const std::string& whole = path.native();
  for (size_t colon = whole.rfind(':'); colon != whole.npos && colon > 0;
       colon = whole.rfind(':', colon - 1)) {
    const std::string file = whole.substr(0, colon);
    const Format format = TypeOf(file).format;
    std::error_code ignored;
    // An archive is known by its contents, so it may have any name.
    if (!HasMembers(format) &&
        (format == Format::kNpy || !std::filesystem::is_regular_file(file, ignored))) {
      continue;
    }
    if (std::filesystem::exists(path, ignored)) break;
    return {file, whole.substr(colon + 1)};
  }
  return {path};
}

bool HoldsSparse(const std::filesystem::path& path) {
  const Format format = TypeOf(path).format;
  return format == Format::kMatrixMarket || format == Format::kNpz ||
         format == Format::kSafetensors;
}

bool IsText(const std::filesystem::path& path) {
  const Format format = TypeOf(Innermost(Locate(path))).format;
  return format != Format::kNpy && format != Format::kNpz && format != Format::kSafetensors;
}

std::filesystem::path FileOf(const std::filesystem::path& path) { return Locate(path).file; }

std::string Stem(const std::filesystem::path& path) {
  const Location location = Locate(path);
  const std::filesystem::path file = Innermost(location);
  return location.member && file == location.file ? *location.member : TypeOf(file).stem;
}

}  // namespace sparsed::formats
