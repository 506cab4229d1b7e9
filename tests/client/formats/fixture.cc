#include "tests/client/formats/fixture.h"

#include <fstream>
#include <sstream>

#include "kernels/core/text.h"

namespace sparsed::formats {

std::string Describe(const HostObject& object) {
  if (const auto* matrix = std::get_if<HostSparse>(&object)) {
    return fmt::format("{} {}", SparseFormatName(matrix->format),
                       Describe(ToDense(*matrix).value()));
  }
  const auto& array = std::get<HostDense>(object);
  if (array.values.dtype() == DType::kI64) {
    return fmt::format("{} i64: {}", FormatShape(array.shape),
                       fmt::join(array.values.As<int64_t>(), " "));
  }
  return fmt::format("{} {}: {}", FormatShape(array.shape), DTypeName(array.values.dtype()),
                     fmt::join(array.values.ToDoubles(), " "));
}

std::string Contents(const std::filesystem::path& path) {
  std::ostringstream contents;
  contents << std::ifstream(path, std::ios::binary).rdbuf();
  return contents.str();
}

HostSparse SmallMatrix(SparseFormat format) {
  HostSparse matrix{format, 3, 3};
  if (format == SparseFormat::kCsc) {
    matrix.offsets = Array<int64_t>({0, 1, 2, 4});
    matrix.row_indices = Array<int64_t>({0, 2, 0, 2});
    matrix.values = Array({4.0, 2.25, -1.5, 7.0});
    return matrix;
  }
  if (format == SparseFormat::kCsr) matrix.offsets = Array({0, 2, 2, 4});
  if (format == SparseFormat::kCoo) matrix.row_indices = Array({0, 0, 2, 2});
  matrix.column_indices = Array({0, 2, 1, 2});
  matrix.values = Array({4.0, -1.5, 2.25, 7.0});
  return matrix;
}

std::string Npy(std::string_view type, std::string_view shape, std::string_view data) {
  const std::string header =
      fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}\n",
                  type.starts_with('[') ? std::string(type) : fmt::format("'{}'", type), shape);
  return "\x93NUMPY" + Bytes<uint16_t>({1, static_cast<uint16_t>(header.size())}) + header +
         std::string(data);
}

std::string FormatTest::Read(std::string_view name, std::string_view contents) const {
  Rewrite(name.substr(0, name.find(':')), contents);
  const absl::StatusOr<HostObject> object = ReadFile(Path(name), options_);
  if (object.ok()) return Describe(*object);
  return std::string(object.status().message()).substr(Path("").string().size());
}

}  // namespace sparsed::formats
