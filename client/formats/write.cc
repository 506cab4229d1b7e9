// Writes an object in the format that the file's name asks for.
#include <algorithm>
#include <utility>
#include <vector>

#include "client/formats/binary/npy.h"
#include "client/formats/binary/npz.h"
#include "client/formats/binary/safetensors.h"
#include "client/formats/check.h"
#include "client/formats/file.h"
#include "client/formats/file_type.h"
#include "client/formats/io/archive.h"
#include "client/formats/io/output_file.h"
#include "client/formats/text/matrix_market.h"
#include "client/formats/text/table.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

absl::StatusOr<FileType> WritableTypeOf(const std::filesystem::path& path) {
  FileType type = TypeOf(path);
  const bool compressible =
      IsText(path) && (type.compression == ".gz" || type.compression == ".xz");
  if (IsWritable(type.format) && (type.compression.empty() || compressible)) return type;
  return UnknownExtension(/*writing=*/true);
}

absl::Status Encode(const HostObject& object, Format format, Sink& sink) {
  if (format == Format::kMatrixMarket) return WriteMatrixMarket(object, sink);
  if (format == Format::kNpz) return WriteNpz(object, sink);
  if (format == Format::kSafetensors) return WriteSafetensors(object, sink);
  const auto* matrix = std::get_if<HostSparse>(&object);
  SPARSED_ASSIGN_OR_RETURN(const HostDense array,
                           matrix ? ToDense(*matrix) : std::get<HostDense>(object));
  if (format == Format::kNpy) return WriteNpy(array, sink);
  return WriteTable(array, TableKindOf(format), sink);
}

// A Bool is true for any byte but zero, and other programs expect a one.
HostArray ZerosAndOnes(const HostArray& booleans) {
  std::vector<Bool> plain(booleans.size());
  std::ranges::transform(booleans.As<Bool>(), plain.begin(),
                         [](Bool truth) { return Bool(static_cast<bool>(truth)); });
  return HostArray::From(std::move(plain));
}

absl::Status Write(const std::filesystem::path& path, HostObject object) {
  SPARSED_ASSIGN_OR_RETURN(const FileType type, WritableTypeOf(path));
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
  if (type.compression.empty()) {
    SPARSED_RETURN_IF_ERROR(Encode(object, type.format, *file));
  } else {
    const auto kind =
        type.compression == ".gz" ? ArchiveWriter::Kind::kGzip : ArchiveWriter::Kind::kXz;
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

absl::Status WriteFile(const std::filesystem::path& path, const HostObject& object) {
  return About(path, Write(path, object));
}

absl::Status CheckWritable(const std::filesystem::path& path) {
  SPARSED_RETURN_IF_ERROR(About(path, WritableTypeOf(path).status()));
  return About(path, OutputFile::Create(path).status());
}

}  // namespace sparsed::formats
