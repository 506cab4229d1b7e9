#include "client/formats/binary/npy.h"

#include <algorithm>
#include <array>
#include <cstring>

#include "absl/strings/numbers.h"
#include "absl/strings/str_split.h"
#include "client/formats/binary/elements.h"
#include "client/formats/io/growing_array.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

constexpr std::string_view kMagic = "\x93NUMPY";

struct Header {
  std::string type_name;
  bool fortran_order = false;
  Shape shape;
};

// What follows `'key':` in a Python dictionary, or nothing.
std::string_view AfterKey(std::string_view dictionary, std::string_view key) {
  const size_t colon = dictionary.find(':', dictionary.find(fmt::format("'{}'", key)));
  if (colon == std::string_view::npos) return {};
  return dictionary.substr(
      std::min(dictionary.find_first_not_of(' ', colon + 1), dictionary.size()));
}

absl::StatusOr<Header> ParseHeader(std::string dictionary) {
  absl::Status damaged = Invalid("the array's header is damaged: {}", Quoted(dictionary));
  std::ranges::replace(dictionary, '"', '\'');
  const std::string_view type = AfterKey(dictionary, "descr");
  const std::string_view order = AfterKey(dictionary, "fortran_order");
  const std::string_view shape = AfterKey(dictionary, "shape");
  if (type.starts_with('[')) {
    return Invalid("structured arrays are not supported; save one field as a plain array");
  }
  if (!type.starts_with('\'') || !(order.starts_with("True") || order.starts_with("False")) ||
      !shape.starts_with('(') || shape.find(')') == std::string_view::npos) {
    return damaged;
  }
  Header header{std::string(type.substr(1, type.find('\'', 1) - 1)), order.starts_with("True")};
  const std::string extents(shape.substr(1, shape.find(')') - 1));
  // Python 2 wrote long integers with an L.
  for (const absl::string_view extent :
       absl::StrSplit(extents, absl::ByAnyChar(", L"), absl::SkipEmpty())) {
    if (!absl::SimpleAtoi(extent, &header.shape.emplace_back())) return damaged;
  }
  SPARSED_RETURN_IF_ERROR(CheckedElementCount(header.shape).status());
  return header;
}

absl::StatusOr<Header> ReadHeader(Source& source) {
  std::array<char, 8> start = {};
  SPARSED_RETURN_IF_ERROR(source.Read(start.data(), start.size()).status());
  if (!std::string_view(start.data(), start.size()).starts_with(kMagic)) {
    return Invalid("this is not a NumPy array: it does not start with \\x93NUMPY");
  }
  const int version = static_cast<unsigned char>(start[kMagic.size()]);
  if (version < 1 || version > 3) return Invalid("NumPy format version {} is unknown", version);
  SPARSED_ASSIGN_OR_RETURN(GrowingArray field,
                           ReadExactly(source, version == 1 ? 2 : 4, "the header's length"));
  uint32_t length = 0;
  std::memcpy(&length, field.data(), field.bytes());
  if (length == 0 || length > 1 << 20) return Invalid("the array's header claims {} bytes", length);
  SPARSED_ASSIGN_OR_RETURN(GrowingArray text, ReadExactly(source, length, "the header"));
  return ParseHeader(std::string(text.data(), length));
}

absl::StatusOr<ElementType> ParseType(std::string_view name) {
  using Kind = ElementType::Kind;
  const std::string_view code = name.substr(std::min(name.find_first_not_of("<>|="), name.size()));
  const auto type = [&](Kind kind) { return ElementType{kind, code[1] - '0', name[0] == '>'}; };
  if (code == "f2" || code == "f4" || code == "f8") return type(Kind::kFloat);
  if (code == "b1") return type(Kind::kBool);
  if (code.size() == 2 && std::string_view("1248").find(code[1]) != std::string_view::npos) {
    if (code[0] == 'i') return type(Kind::kSigned);
    if (code[0] == 'u') return type(Kind::kUnsigned);
  }
  if (code.starts_with('c')) return Invalid("complex values are not supported");
  if (code.starts_with('O')) {
    return Invalid(
        "object arrays are not supported; save a sparse matrix with scipy.sparse.save_npz");
  }
  if (code == "V2") {
    return Invalid("the elements are raw pairs of bytes; keep bf16 values in .safetensors");
  }
  return Invalid("the element type {} is not supported; save the array as float64", Quoted(name));
}

}  // namespace

absl::StatusOr<HostDense> ReadNpy(Source& source) {
  SPARSED_ASSIGN_OR_RETURN(const Header header, ReadHeader(source));
  SPARSED_ASSIGN_OR_RETURN(const ElementType type, ParseType(header.type_name));
  SPARSED_ASSIGN_OR_RETURN(HostArray values,
                           ReadElements(source, type, ElementCount(header.shape)));
  SPARSED_RETURN_IF_ERROR(source.ExpectEnd());
  if (header.fortran_order) {
    SPARSED_ASSIGN_OR_RETURN(values, FromFortranOrder(values, header.shape));
  }
  return HostDense{header.shape, std::move(values)};
}

absl::StatusOr<std::string> ReadNpyString(Source& source) {
  SPARSED_ASSIGN_OR_RETURN(const Header header, ReadHeader(source));
  if (header.type_name.find_first_of("SU") == std::string::npos) {
    return Invalid("expected a string, not elements of type {}", Quoted(header.type_name));
  }
  std::string text(64, '\0');
  SPARSED_RETURN_IF_ERROR(source.Read(text.data(), std::ssize(text)).status());
  SPARSED_RETURN_IF_ERROR(source.ExpectEnd());
  std::erase(text, '\0');  // Padding, and the upper bytes of four-byte characters.
  return text;
}

absl::StatusOr<std::string_view> NpyTypeName(DType dtype) {
  switch (dtype) {
    case DType::kF16: return "<f2";
    case DType::kF32: return "<f4";
    case DType::kF64: return "<f8";
    case DType::kI32: return "<i4";
    case DType::kI64: return "<i8";
    case DType::kBool: return "|b1";
    case DType::kBF16: break;
  }
  return Invalid("NumPy has no bf16 type; write a .safetensors file instead");
}

std::string NpyHeader(std::string_view type_name, const Shape& shape) {
  std::string text = fmt::format("{{'descr': '{}', 'fortran_order': False, 'shape': ({}{}), }}",
                                 type_name, fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
  // The format asks for data that starts at a multiple of 64 bytes, after a newline.
  constexpr size_t kPrefixBytes = 10;
  text.append(63 - (kPrefixBytes + text.size()) % 64, ' ').push_back('\n');
  const std::string version_and_length = {1, 0, static_cast<char>(text.size() & 0xff),
                                          static_cast<char>(text.size() >> 8)};
  return std::string(kMagic) + version_and_length + text;
}

absl::Status WriteNpy(const HostDense& array, Sink& sink) {
  SPARSED_ASSIGN_OR_RETURN(const std::string_view type_name, NpyTypeName(array.values.dtype()));
  SPARSED_RETURN_IF_ERROR(sink.Write(NpyHeader(type_name, array.shape)));
  return sink.Write(BytesOf(array.values));
}

}  // namespace sparsed::formats
