#include "client/formats/file.h"

#include <algorithm>
#include <array>
#include <memory>
#include <string_view>
#include <utility>

#include "absl/strings/ascii.h"
#include "client/formats/binary/npy.h"
#include "client/formats/binary/npz.h"
#include "client/formats/binary/safetensors.h"
#include "client/formats/check.h"
#include "client/formats/io/archive.h"
#include "client/formats/io/gzip.h"
#include "client/formats/io/input_file.h"
#include "client/formats/io/output_file.h"
#include "client/formats/text/matrix_market.h"
#include "client/formats/text/table.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

enum class Format { kMatrixMarket, kNpy, kNpz, kSafetensors, kCsv, kTxt };
enum class Compression { kNone, kGzip, kXz };

struct FileType {
  std::string_view extension;
  Format format;
  Compression compression = Compression::kNone;
};

constexpr std::array<FileType, 8> kFileTypes = {{
    {".mtx", Format::kMatrixMarket},
    {".mtx.gz", Format::kMatrixMarket, Compression::kGzip},
    {".mtx.xz", Format::kMatrixMarket, Compression::kXz},
    {".npy", Format::kNpy},
    {".npz", Format::kNpz},
    {".safetensors", Format::kSafetensors},
    {".csv", Format::kCsv},
    {".txt", Format::kTxt},
}};

absl::StatusOr<FileType> TypeOf(const std::filesystem::path& path) {
  const std::string name = absl::AsciiStrToLower(path.filename().string());
  std::vector<std::string_view> known;
  for (const FileType& type : kFileTypes) {
    if (name.ends_with(type.extension)) return type;
    known.push_back(type.extension);
  }
  return Invalid("the extension names no known format; use one of {}", fmt::join(known, ", "));
}

// The file and the tensor of `FILE.safetensors:TENSOR`, unless the whole is the name of a file.
std::optional<std::pair<std::string, std::string>> SplitTensor(const std::filesystem::path& path) {
  constexpr std::string_view kMark = ".safetensors:";
  const std::string& whole = path.native();
  const size_t mark = absl::AsciiStrToLower(whole).rfind(kMark);
  std::error_code ignored;
  if (mark == std::string::npos || std::filesystem::exists(path, ignored)) return std::nullopt;
  return std::pair{whole.substr(0, mark + kMark.size() - 1), whole.substr(mark + kMark.size())};
}

absl::StatusOr<HostObject> Decode(InputFile& file, const FileType& type) {
  std::unique_ptr<Source> decompressed;
  if (type.compression == Compression::kGzip) {
    SPARSED_ASSIGN_OR_RETURN(decompressed, OpenGzip(file));
  } else if (type.compression == Compression::kXz) {
    SPARSED_ASSIGN_OR_RETURN(decompressed, ArchiveReader::OpenXz(file));
  }
  Source& source = decompressed ? *decompressed : file;
  switch (type.format) {
    case Format::kMatrixMarket: return ReadMatrixMarket(source);
    case Format::kNpy: return ReadNpy(source);
    case Format::kNpz: return ReadNpz(file);
    case Format::kSafetensors: return ReadSafetensors(source);
    case Format::kCsv: return ReadTable(source, TableKind::kCsv);
    case Format::kTxt: break;
  }
  return ReadTable(source, TableKind::kTxt);
}

absl::StatusOr<HostObject> Read(const std::filesystem::path& path, const ReadOptions& options) {
  const auto tensor = SplitTensor(path);
  const std::string& name = tensor ? tensor->first : path.native();
  SPARSED_ASSIGN_OR_RETURN(const auto file, InputFile::Open(name, options.progress));
  SPARSED_ASSIGN_OR_RETURN(const FileType type, TypeOf(name));
  SPARSED_ASSIGN_OR_RETURN(HostObject object,
                           tensor ? ReadTensor(*file, tensor->second) : Decode(*file, type));
  file->ReportEnd();
  if (options.dtype) SPARSED_RETURN_IF_ERROR(CastValues(object, *options.dtype));
  return object;
}

absl::Status Encode(const HostObject& object, Format format, Sink& sink) {
  if (format == Format::kMatrixMarket) return WriteMatrixMarket(object, sink);
  if (format == Format::kNpz) return WriteNpz(object, sink);
  if (format == Format::kSafetensors) return WriteSafetensors(object, sink);
  const auto* matrix = std::get_if<HostSparse>(&object);
  SPARSED_ASSIGN_OR_RETURN(const HostDense array,
                           matrix ? ToDense(*matrix) : std::get<HostDense>(object));
  if (format == Format::kNpy) return WriteNpy(array, sink);
  return WriteTable(array, format == Format::kCsv ? TableKind::kCsv : TableKind::kTxt, sink);
}

// A Bool is true for any byte but zero, and other programs expect a one.
HostArray ZerosAndOnes(const HostArray& booleans) {
  std::vector<Bool> plain(booleans.size());
  std::ranges::transform(booleans.As<Bool>(), plain.begin(),
                         [](Bool truth) { return Bool(static_cast<bool>(truth)); });
  return HostArray::From(std::move(plain));
}

absl::Status Write(const std::filesystem::path& path, HostObject object) {
  SPARSED_ASSIGN_OR_RETURN(const FileType type, TypeOf(path));
  if (const auto* matrix = std::get_if<HostSparse>(&object); matrix && matrix->block_size != 0) {
    SPARSED_ASSIGN_OR_RETURN(const HostSparse plain, WithoutBlocks(*matrix));
    return Write(path, plain);
  }
  SPARSED_RETURN_IF_ERROR(std::visit([](const auto& held) { return Check(held); }, object));
  if (auto* array = std::get_if<HostDense>(&object);
      array && array->values.dtype() == DType::kBool) {
    array->values = ZerosAndOnes(array->values);
  }
  SPARSED_ASSIGN_OR_RETURN(const auto file, OutputFile::Create(path));
  if (type.compression == Compression::kNone) {
    SPARSED_RETURN_IF_ERROR(Encode(object, type.format, *file));
  } else {
    const auto kind = type.compression == Compression::kGzip ? ArchiveWriter::Kind::kGzip
                                                             : ArchiveWriter::Kind::kXz;
    SPARSED_ASSIGN_OR_RETURN(const auto compressor, ArchiveWriter::Open(*file, kind));
    SPARSED_RETURN_IF_ERROR(Encode(object, type.format, *compressor));
    SPARSED_RETURN_IF_ERROR(compressor->Finish());
  }
  return file->Commit();
}

absl::Status About(const std::filesystem::path& path, const absl::Status& status) {
  return WithContext(status, Escaped(path.string()));
}

}  // namespace

absl::StatusOr<HostObject> ReadFile(const std::filesystem::path& path, const ReadOptions& options) {
  absl::StatusOr<HostObject> object = Read(path, options);
  if (!object.ok()) return About(path, object.status());
  return object;
}

absl::Status WriteFile(const std::filesystem::path& path, const HostObject& object) {
  return About(path, Write(path, object));
}

absl::Status CheckWritable(const std::filesystem::path& path) {
  SPARSED_RETURN_IF_ERROR(About(path, TypeOf(path).status()));
  return About(path, OutputFile::Create(path).status());
}

absl::Status CastValues(HostObject& object, DType dtype) {
  if (const auto* matrix = std::get_if<HostSparse>(&object);
      matrix && matrix->block_size == 0 && !IsReal(dtype)) {
    return Invalid("a sparse matrix holds f32 or f64, not {}", DTypeName(dtype));
  }
  SPARSED_ASSIGN_OR_RETURN(HostArray values, ValuesOf(object).Cast(dtype));
  std::visit([&](auto& held) { held.values = std::move(values); }, object);
  return absl::OkStatus();
}

bool HoldsSparse(const std::filesystem::path& path) {
  const auto type = TypeOf(path);
  return type.ok() && type->format != Format::kNpy && type->format != Format::kCsv &&
         type->format != Format::kTxt;
}

bool IsText(const std::filesystem::path& path) {
  const auto type = TypeOf(FileOf(path));
  return type.ok() && (type->format == Format::kMatrixMarket || type->format == Format::kCsv ||
                       type->format == Format::kTxt);
}

std::filesystem::path FileOf(const std::filesystem::path& path) {
  const auto tensor = SplitTensor(path);
  return tensor ? std::filesystem::path(tensor->first) : path;
}

std::string Stem(const std::filesystem::path& path) {
  if (const auto tensor = SplitTensor(path)) return tensor->second;
  std::string name = path.filename().string();
  if (const auto type = TypeOf(path); type.ok()) name.resize(name.size() - type->extension.size());
  return name;
}

}  // namespace sparsed::formats
