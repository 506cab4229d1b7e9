#include "server/persist/stored_header.h"

#include <algorithm>
#include <nlohmann/json.hpp>

#include "absl/strings/ascii.h"
#include "absl/strings/numbers.h"
#include "kernels/core/text.h"
#include "kernels/ops/assemble.h"
#include "kernels/ops/bsr.h"
#include "server/persist/sha256.h"

namespace sparsed {
namespace {

using Json = nlohmann::json;

constexpr char kMetadata[] = "__metadata__";
constexpr char kVersion[] = "1";

constexpr PerValueArray<const char*> kTensors = {"values", "offsets", "column_indices",
                                                 "upload_order", "upload_starts"};
constexpr std::array kFormats = {"dense", "csr", "bsr"};  // By Kind.

Json TensorsOf(const ValueLayout& layout) {
  Json tensors = Json::object();
  int64_t position = 0;
  for (const ValueArray which : StoredArrays(layout)) {
    const ArrayType& array = layout.arrays[which];
    const bool dense = layout.type.kind == Kind::kDense;
    tensors[kTensors[which]] = {
        {"dtype", absl::AsciiStrToUpper(std::string(DTypeName(array.dtype)))},
        {"shape", dense ? layout.type.shape : Shape{array.length}},
        {"data_offsets", {position, position + array.bytes()}}};
    position += array.bytes();
  }
  return tensors;
}

// The library's own conversion would take any number, and cut it to fit.
absl::StatusOr<Shape> ParseShape(const Json& extents) {
  const auto is_count = [](const Json& extent) {
    return extent.is_number_unsigned() && extent.get<uint64_t>() <= INT64_MAX;
  };
  if (extents.is_array() && std::ranges::all_of(extents, is_count)) return extents.get<Shape>();
  return Invalid("a shape is not a list of counts");
}

// The rest throw Json::exception for a field that is missing or of another type.

absl::StatusOr<ArrayType> ParseArray(const Json& tensor) {
  const auto dtype = ParseDType(absl::AsciiStrToLower(tensor.at("dtype").get<std::string>()));
  if (!dtype) return Invalid("a tensor has an unknown type");
  SPARSED_ASSIGN_OR_RETURN(const Shape shape, ParseShape(tensor.at("shape")));
  SPARSED_ASSIGN_OR_RETURN(const int64_t length, CheckedElementCount(shape));
  return ArrayType{*dtype, length};
}

absl::StatusOr<int64_t> ParseCount(const Json& metadata, const char* key) {
  int64_t count = 0;
  if (absl::SimpleAtoi(metadata.value(key, "0"), &count) && count >= 0) return count;
  return Invalid("{} is not a number", key);
}

absl::Status CheckMatrix(const ValueLayout& layout) {
  const ValueType& type = layout.type;
  const auto& [values, offsets, indices, order, starts] = layout.arrays;
  if (type.shape.size() != 2) return Invalid("a matrix has two extents");
  int64_t block_values = 1;
  if (type.kind == Kind::kSparse) {
    SPARSED_RETURN_IF_ERROR(CheckLengths(SparseFormat::kCsr, type.shape[0], type.shape[1],
                                         {offsets.length, 0, indices.length, values.length}));
  } else {
    SPARSED_RETURN_IF_ERROR(
        CheckBsrShape(type.shape[0], type.shape[1], type.block_size, indices.length));
    block_values = type.block_size * type.block_size;
  }
  const bool arrays_fit =
      values.length == indices.length * block_values && indices.dtype == DType::kI32 &&
      offsets.length + indices.length == type.index_count() &&
      (offsets.dtype == DType::kI32 || (offsets.dtype == DType::kI64 && block_values == 1));
  const bool starts_fit = starts.length == 0
                              ? order.length == indices.length
                              : starts.length == indices.length + 1 && starts.dtype == order.dtype;
  const bool map_fits = order.length == 0 ? starts.length == 0
                                          : IsInteger(order.dtype) && starts_fit &&
                                                type.order.entries == order.length * block_values;
  return arrays_fit && map_fits ? absl::OkStatus() : Invalid("its tensors do not fit together");
}

absl::StatusOr<ValueLayout> ParseValueLayout(const Json& metadata, const Json& tensors) {
  ValueLayout layout;
  for (const ValueArray which : kValueArrays) {
    if (!tensors.contains(kTensors[which])) continue;
    SPARSED_ASSIGN_OR_RETURN(layout.arrays[which], ParseArray(tensors[kTensors[which]]));
  }
  const auto* format = std::ranges::find(kFormats, metadata.at("format").get<std::string>());
  if (format == kFormats.end()) return Invalid("its format is unknown");
  ValueType& type = layout.type;
  type.kind = static_cast<Kind>(format - kFormats.begin());
  type.dtype = layout.arrays[kValues].dtype;
  if (!type.CanHold(type.dtype)) return Invalid("its values cannot be {}", DTypeName(type.dtype));
  if (type.kind == Kind::kDense) {
    SPARSED_ASSIGN_OR_RETURN(type.shape, ParseShape(tensors.at("values").at("shape")));
    return tensors.size() == 1 ? absl::StatusOr<ValueLayout>(layout)
                               : Invalid("a dense array has one tensor");
  }

  const std::string shape = metadata.at("shape");
  SPARSED_ASSIGN_OR_RETURN(type.shape, ParseShape(Json::parse(shape)));
  type.entries = layout.arrays[kValues].length;
  if (type.kind == Kind::kBlockSparse) {
    SPARSED_ASSIGN_OR_RETURN(type.block_size, ParseCount(metadata, "block_size"));
  }
  SPARSED_ASSIGN_OR_RETURN(type.order.entries, ParseCount(metadata, "uploaded_entries"));
  type.order.reordered = type.order.entries > 0;
  type.order.computed = metadata.contains("computed");
  type.sharded = type.kind == Kind::kSparse && metadata.contains("sharded");
  type.order.mapped = layout.arrays[kMapOrder].length > 0;
  if (metadata.contains("skip_analysis")) layout.spmv.form = SpmvForm::kCsr;
  SPARSED_RETURN_IF_ERROR(CheckMatrix(layout));
  return layout;
}

absl::StatusOr<StoredHeader> Parse(Json tensors) {
  const Json metadata = std::move(tensors.at(kMetadata));
  tensors.erase(kMetadata);
  if (const std::string version = metadata.at("format_version"); version != kVersion) {
    return absl::UnimplementedError(fmt::format(
        "it has the format version {}, and only {} is known", Quoted(version), kVersion));
  }
  StoredHeader header{metadata.at("namespace"), metadata.at("name"), metadata.at("id"),
                      metadata.value("replaces", "")};
  header.revision.version = metadata.value("object_version", "");
  SPARSED_ASSIGN_OR_RETURN(header.revision.sequence, ParseCount(metadata, "object_sequence"));
  if (header.revision.sequence > kMaxSequence) return Invalid("its sequence is too large");
  if (header.name.empty() || header.id.empty()) return Invalid("it has no name or no id");
  SPARSED_ASSIGN_OR_RETURN(header.written, ParseCount(metadata, "written"));
  SPARSED_ASSIGN_OR_RETURN(header.layout, ParseValueLayout(metadata, tensors));
  if (tensors != TensorsOf(header.layout)) return Invalid("its tensors are out of place");
  return header;
}

}  // namespace

std::vector<ValueArray> StoredArrays(const ValueLayout& layout) {
  if (layout.type.kind == Kind::kDense) return {kValues};
  std::vector<ValueArray> arrays(kValueArrays.begin(), kValueArrays.end());
  std::erase_if(arrays, [&](ValueArray which) {
    return which >= kMapOrder && layout.arrays[which].length == 0;
  });
  // Widest first, so that every tensor is aligned in the file.
  std::ranges::sort(arrays, {}, [&](ValueArray which) {
    return std::pair{-SizeOf(layout.arrays[which].dtype), which};
  });
  return arrays;
}

std::string FormatHeader(const StoredHeader& header) {
  const ValueType& type = header.layout.type;
  Json metadata = {{"format", kFormats[static_cast<int>(type.kind)]},
                   {"format_version", kVersion},
                   {"namespace", header.space},
                   {"name", header.name},
                   {"id", header.id},
                   {"written", std::to_string(header.written)}};
  if (!header.replaces.empty()) metadata["replaces"] = header.replaces;
  const auto& [sequence, version] = header.revision;
  if (!version.empty()) metadata["object_version"] = version;
  if (sequence > 0) metadata["object_sequence"] = std::to_string(sequence);
  if (type.kind != Kind::kDense) metadata["shape"] = Json(type.shape).dump();
  if (type.block_size > 0) metadata["block_size"] = std::to_string(type.block_size);
  if (type.order.reordered) metadata["uploaded_entries"] = std::to_string(type.order.entries);
  if (type.order.computed) metadata["computed"] = "true";
  if (type.sharded) metadata["sharded"] = "true";
  if (header.layout.spmv.form) metadata["skip_analysis"] = "true";
  // Joined by hand, since the checksum must come first. Protobuf has seen that the name is UTF-8.
  std::string text =
      fmt::format(R"({}{}",{},{})", kHeaderOpening, std::string(Sha256::kDigits, '0'),
                  metadata.dump().substr(1), TensorsOf(header.layout).dump().substr(1));
  text.resize((text.size() + 7) / 8 * 8, ' ');
  return text;
}

absl::StatusOr<StoredHeader> ParseHeader(std::string_view text) {
  if (!text.starts_with(kHeaderOpening)) return Invalid("it does not begin with a checksum");
  // Copying and comparing JSON recurse, so its depth needs a bound.
  const auto shallow = [](int depth, Json::parse_event_t, Json&) { return depth < 8; };
  try {
    return Parse(Json::parse(text, shallow));
  } catch (const Json::exception& error) {
    return Invalid("its header is malformed: {}",
                   Escaped(std::string(error.what()).substr(0, 200)));
  }
}

}  // namespace sparsed
