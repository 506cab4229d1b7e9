// What a file's name says about it.
#pragma once

#include <filesystem>
#include <optional>
#include <string>
#include <string_view>

#include "absl/status/statusor.h"
#include "client/formats/text/table.h"

namespace sparsed::formats {

enum class Format {
  kUnknown,
  kMatrixMarket,
  kCsv,
  kTsv,
  kTxt,
  kEdges,
  kNpy,
  kNpz,
  kSafetensors,
  kMat,
  kArchive,
};

struct FileType {
  Format format = Format::kUnknown;
  std::string compression;  // A last extension such as ".gz", in lower case, or empty.
  std::string stem;         // The name without its folder and those extensions.
};

FileType TypeOf(const std::filesystem::path& path);

bool IsWritable(Format format);

// How a table of this format is read and written.
TableKind TableKindOf(Format format);

// "the extension names no known format", with those that can be read or written.
absl::Status UnknownExtension(bool writing);

// FILE or FILE:MEMBER.
struct Location {
  std::filesystem::path file;
  std::optional<std::string> member;
};

// Splits after the extension of a format that has members, unless the whole is the name of a file.
Location Locate(const std::filesystem::path& path);

}  // namespace sparsed::formats
