#include "client/formats/binary/safetensors.h"

#include <algorithm>
#include <array>
#include <cstring>
#include <nlohmann/json.hpp>
#include <optional>
#include <string>
#include <utility>
#include <vector>

#include "absl/strings/ascii.h"
#include "client/formats/binary/elements.h"
#include "client/formats/check.h"
#include "client/formats/io/growing_array.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

using Json = nlohmann::json;
using Kind = ElementType::Kind;

constexpr uint64_t kLongestHeader = 100'000'000;  // The format's own limit.
constexpr const char* kMetadata = "__metadata__";
constexpr const char* kLayoutVersion = "1";

constexpr std::array<std::pair<std::string_view, ElementType>, 13> kTypes = {{
    {"F16", {Kind::kFloat, 2}},
    {"BF16", {Kind::kBrainFloat, 2}},
    {"F32", {Kind::kFloat, 4}},
    {"F64", {Kind::kFloat, 8}},
    {"I8", {Kind::kSigned, 1}},
    {"I16", {Kind::kSigned, 2}},
    {"I32", {Kind::kSigned, 4}},
    {"I64", {Kind::kSigned, 8}},
    {"U8", {Kind::kUnsigned, 1}},
    {"U16", {Kind::kUnsigned, 2}},
    {"U32", {Kind::kUnsigned, 4}},
    {"U64", {Kind::kUnsigned, 8}},
    {"BOOL", {Kind::kBool, 1}},
}};

struct Tensor {
  std::string name;
  ElementType type;
  Shape shape;
  std::pair<int64_t, int64_t> bytes;  // Where it begins and ends, counted from the header's end.
};

// The arrays that a matrix's format uses, under their names in the file.
std::vector<std::pair<std::string, HostArray HostSparse::*>> SparseTensors(SparseFormat format) {
  std::vector<std::pair<std::string, HostArray HostSparse::*>> tensors;
  if (format != SparseFormat::kCoo) tensors.emplace_back("offsets", &HostSparse::offsets);
  if (format != SparseFormat::kCsr) tensors.emplace_back("row_indices", &HostSparse::row_indices);
  if (format != SparseFormat::kCsc) {
    tensors.emplace_back("column_indices", &HostSparse::column_indices);
  }
  tensors.emplace_back("values", &HostSparse::values);
  return tensors;
}

// Null if `object` lacks the key or is no object.
const Json& Field(const Json& object, const char* key) {
  static const Json null;
  const auto found = object.find(key);
  return found == object.end() ? null : *found;
}

std::string StringField(const Json& object, const char* key) {
  const Json& field = Field(object, key);
  return field.is_string() ? field.get<std::string>() : "";
}

std::optional<std::vector<int64_t>> Counts(const Json& list) {
  if (!list.is_array()) return std::nullopt;
  std::vector<int64_t> counts;
  for (const Json& count : list) {
    if (!count.is_number_unsigned() || count.get<uint64_t>() > INT64_MAX) return std::nullopt;
    counts.push_back(count.get<int64_t>());
  }
  return counts;
}

absl::StatusOr<Json> ReadHeader(Source& source) {
  uint64_t length = 0;
  SPARSED_ASSIGN_OR_RETURN(GrowingArray field, ReadExactly(source, 8, "the header's length"));
  std::memcpy(&length, field.data(), sizeof(length));
  if (length == 0 || length > kLongestHeader) {
    return Invalid("this is not a safetensors file: its header would take {} bytes", length);
  }
  SPARSED_ASSIGN_OR_RETURN(GrowingArray text, ReadExactly(source, length, "the header"));
  Json header =
      Json::parse(std::string_view(text.data(), length), nullptr, /*allow_exceptions=*/false);
  if (!header.is_object()) return Invalid("the header is not a JSON object");
  return header;
}

absl::StatusOr<Tensor> ParseTensor(const std::string& name, const Json& entry) {
  const std::string type_name = StringField(entry, "dtype");
  const auto shape = Counts(Field(entry, "shape"));
  const auto offsets = Counts(Field(entry, "data_offsets"));
  if (type_name.empty() || !shape || !offsets || offsets->size() != 2) {
    return Invalid("the header lacks a valid dtype, shape or data_offsets");
  }
  if (type_name == "C64") return Invalid("complex values are not supported");
  const auto known =
      std::ranges::find(kTypes, type_name, [](const auto& type) { return type.first; });
  if (known == kTypes.end()) return Invalid("the type {} is not supported", Quoted(type_name));
  SPARSED_ASSIGN_OR_RETURN(const int64_t count, CheckedElementCount(*shape));
  const int64_t bytes = offsets->back() - offsets->front();
  if (bytes != count * known->second.bytes) {
    return Invalid("the shape {} needs {} bytes, but data_offsets gives {}", FormatShape(*shape),
                   count * known->second.bytes, bytes);
  }
  return Tensor{name, known->second, *shape, {offsets->front(), offsets->back()}};
}

// The named tensors in the order of their bytes, which must leave no gap.
absl::StatusOr<std::vector<Tensor>> ParseTensors(const Json& header,
                                                 const std::vector<std::string>& names) {
  std::vector<Tensor> tensors;
  for (const std::string& name : names) {
    absl::StatusOr<Tensor> tensor = ParseTensor(name, header[name]);
    if (!tensor.ok()) return WithContext(tensor.status(), "tensor " + Quoted(name));
    tensors.push_back(*std::move(tensor));
  }
  std::ranges::sort(tensors, {}, &Tensor::bytes);
  int64_t position = 0;
  for (const Tensor& tensor : tensors) {
    if (tensor.bytes.first != position) {
      return Invalid("tensor {} starts at byte {} of the data, not at {}", Quoted(tensor.name),
                     tensor.bytes.first, position);
    }
    position = tensor.bytes.second;
  }
  return tensors;
}

std::vector<std::string> NamesOf(const Json& header) {
  std::vector<std::string> names;
  for (const auto& item : header.items()) {
    if (item.key() != kMetadata) names.push_back(item.key());
  }
  return names;
}

// `source` stands at the tensor's first byte.
absl::StatusOr<HostObject> ReadValues(Source& source, const Tensor& tensor) {
  HostDense array{tensor.shape};
  SPARSED_ASSIGN_OR_RETURN(array.values,
                           ReadElements(source, tensor.type, ElementCount(array.shape)));
  return array;
}

absl::StatusOr<HostObject> ReadDense(Source& source, const Json& header,
                                     const std::vector<std::string>& names) {
  if (names.empty()) return Invalid("the file holds no tensors");
  if (names.size() > 1) {
    return Invalid("the file holds {} tensors ({}); name one as FILE:TENSOR", names.size(),
                   ListNames(names));
  }
  SPARSED_ASSIGN_OR_RETURN(const std::vector<Tensor> tensors, ParseTensors(header, names));
  SPARSED_ASSIGN_OR_RETURN(HostObject array, ReadValues(source, tensors[0]));
  SPARSED_RETURN_IF_ERROR(source.ExpectEnd());
  return array;
}

absl::StatusOr<HostObject> ReadSparse(Source& source, const Json& header,
                                      const std::vector<std::string>& names, SparseFormat format) {
  const Json& metadata = Field(header, kMetadata);
  if (const std::string version = StringField(metadata, "format_version");
      version != kLayoutVersion) {
    return Invalid("the sparse layout's format_version is {}, and only {} is known",
                   Quoted(version), Quoted(kLayoutVersion));
  }
  const std::string shape_text = StringField(metadata, "shape");
  const auto shape = Counts(Json::parse(shape_text, nullptr, /*allow_exceptions=*/false));
  if (!shape || shape->size() != 2) {
    return Invalid("the shape in the metadata is {}, not [rows, columns]", Quoted(shape_text));
  }
  const auto members = SparseTensors(format);
  std::vector<std::string> needed;
  needed.reserve(members.size());
  for (const auto& [name, member] : members) needed.push_back(name);
  if (!std::ranges::is_permutation(names, needed)) {
    return Invalid("a {} matrix needs the tensors {}, but the file holds {}",
                   SparseFormatName(format), ListNames(needed), ListNames(names));
  }

  HostSparse matrix{format, shape->front(), shape->back()};
  SPARSED_ASSIGN_OR_RETURN(const std::vector<Tensor> tensors, ParseTensors(header, names));
  for (const Tensor& tensor : tensors) {
    if (tensor.shape.size() != 1) return Invalid("tensor {} is not a vector", Quoted(tensor.name));
    const auto member = members[std::ranges::find(needed, tensor.name) - needed.begin()].second;
    SPARSED_ASSIGN_OR_RETURN(matrix.*member, ReadElements(source, tensor.type, tensor.shape[0]));
    if (tensor.name != "values" && !IsInteger((matrix.*member).dtype())) {
      return Invalid("tensor {} does not hold integers", Quoted(tensor.name));
    }
  }
  SPARSED_RETURN_IF_ERROR(source.ExpectEnd());
  SPARSED_ASSIGN_OR_RETURN(matrix.values, AsSparseValues(matrix.values));
  SPARSED_RETURN_IF_ERROR(Check(matrix));
  return matrix;
}

}  // namespace

absl::StatusOr<HostObject> ReadSafetensors(Source& source) {
  SPARSED_ASSIGN_OR_RETURN(const Json header, ReadHeader(source));
  const std::vector<std::string> names = NamesOf(header);
  const std::string layout = StringField(Field(header, kMetadata), "format");
  for (const SparseFormat format : {SparseFormat::kCsr, SparseFormat::kCsc, SparseFormat::kCoo}) {
    if (layout == SparseFormatName(format)) return ReadSparse(source, header, names, format);
  }
  return ReadDense(source, header, names);
}

absl::StatusOr<HostObject> ReadTensor(InputFile& file, const std::string& name) {
  SPARSED_ASSIGN_OR_RETURN(const Json header, ReadHeader(file));
  if (const std::vector<std::string> names = NamesOf(header);
      std::ranges::count(names, name) == 0) {
    return Invalid("the file has no tensor {}; it holds {}", Quoted(name), ListNames(names));
  }
  SPARSED_ASSIGN_OR_RETURN(const Tensor tensor, ParseTensor(name, header[name]));
  SPARSED_RETURN_IF_ERROR(file.Skip(tensor.bytes.first));
  return ReadValues(file, tensor);
}

absl::Status WriteSafetensors(const HostObject& object, Sink& sink) {
  Json header = Json::object();
  std::vector<std::pair<std::string, HostDense>> tensors;
  if (const auto* matrix = std::get_if<HostSparse>(&object)) {
    header[kMetadata] = {{"format", std::string(SparseFormatName(matrix->format))},
                         {"format_version", kLayoutVersion},
                         {"shape", fmt::format("[{}, {}]", matrix->rows, matrix->columns)}};
    for (const auto& [name, member] : SparseTensors(matrix->format)) {
      const HostArray array = name == "values" ? matrix->values : TypedIndices(matrix->*member);
      tensors.emplace_back(name, HostDense{{array.size()}, array});
    }
  } else {
    tensors.emplace_back("values", std::get<HostDense>(object));
  }
  // Widest first, after a header padded to eight bytes: every tensor is then aligned in the file.
  std::ranges::sort(tensors, std::greater<>(),
                    [](const auto& tensor) { return SizeOf(tensor.second.values.dtype()); });
  int64_t position = 0;
  for (const auto& [name, array] : tensors) {
    header[name] = {{"dtype", absl::AsciiStrToUpper(std::string(DTypeName(array.values.dtype())))},
                    {"shape", array.shape},
                    {"data_offsets", {position, position + array.values.bytes()}}};
    position += array.values.bytes();
  }
  std::string text = header.dump();
  text.resize((text.size() + 7) / 8 * 8, ' ');
  const uint64_t length = text.size();
  SPARSED_RETURN_IF_ERROR(sink.Write({reinterpret_cast<const char*>(&length), sizeof(length)}));
  SPARSED_RETURN_IF_ERROR(sink.Write(text));
  for (const auto& [name, array] : tensors) {
    SPARSED_RETURN_IF_ERROR(sink.Write(BytesOf(array.values)));
  }
  return absl::OkStatus();
}

}  // namespace sparsed::formats
