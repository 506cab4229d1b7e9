#include "client/cli/job/yaml_message.h"

#include <cmath>
#include <set>

#include "absl/strings/ascii.h"
#include "absl/strings/escaping.h"
#include "absl/strings/numbers.h"
#include "client/cli/operands.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "proto/cpp/arrays.h"
#include "proto/cpp/enum_words.h"
#include "sparsed/v1/operations.pb.h"

namespace sparsed::cli {
namespace {

using google::protobuf::FieldDescriptor;
using google::protobuf::Message;

// An alias may contain itself, or many others, so the file's size bounds neither of these.
constexpr int kMaxDepth = 64;
constexpr int64_t kMaxBytes = 32 << 20;
constexpr int64_t kBytesPerValue = 128;

template <typename Descriptor, typename Get>
std::string NamesOf(const Descriptor& descriptor, int count, Get get) {
  std::vector<std::string> names;
  for (int i = 0; i < count; ++i) names.emplace_back((descriptor.*get)(i)->name());
  return fmt::format("{}", fmt::join(names, ", "));
}

std::optional<double> ParseNumber(const std::string& text) {
  // YAML writes .inf and .nan, and JSON's mapping Infinity and NaN.
  std::string plain = absl::AsciiStrToLower(text);
  if (plain.ends_with(".inf") || plain == ".nan") plain.erase(plain.size() - 4, 1);
  double number = 0;
  if (!absl::SimpleAtod(plain, &number)) return std::nullopt;
  if (std::isinf(number) && plain.find("inf") == std::string::npos) return std::nullopt;
  return number;
}

std::optional<int64_t> ParseWhole(const std::string& text, int64_t most) {
  int64_t whole = 0;
  if (!absl::SimpleAtoi(text, &whole)) {
    const std::optional<double> number = ParseNumber(text);
    if (!number || *number != std::trunc(*number) || MayBeRoundedInteger(*number))
      return std::nullopt;
    whole = static_cast<int64_t>(*number);
  }
  return whole >= -most - 1 && whole <= most ? std::optional(whole) : std::nullopt;
}

absl::Status SetScalar(const YAML::Node& node, const FieldDescriptor* field, Message& message) {
  using google::protobuf::Reflection;
  const Reflection& reflection = *message.GetReflection();
  const std::string& text = node.Scalar();
  const auto store = [&]<typename T>(void (Reflection::*set)(Message*, const FieldDescriptor*, T)
                                         const,
                                     decltype(set) add, const auto& value, const char* expected) {
    if (!value) return Invalid("{} is {}, not {}", field->name(), expected, Quoted(text));
    (reflection.*(field->is_repeated() ? add : set))(&message, field, static_cast<T>(*value));
    return absl::OkStatus();
  };
  switch (field->cpp_type()) {
    case FieldDescriptor::CPPTYPE_INT32:
      return store(&Reflection::SetInt32, &Reflection::AddInt32, ParseWhole(text, INT32_MAX),
                   "a whole number of 32 bits");
    case FieldDescriptor::CPPTYPE_INT64:
      return store(&Reflection::SetInt64, &Reflection::AddInt64, ParseWhole(text, INT64_MAX),
                   "a whole number");
    case FieldDescriptor::CPPTYPE_DOUBLE:
      return store(&Reflection::SetDouble, &Reflection::AddDouble, ParseNumber(text), "a number");
    case FieldDescriptor::CPPTYPE_BOOL: {
      bool truth = false;
      const bool read = YAML::convert<bool>::decode(node, truth);
      return store(&Reflection::SetBool, &Reflection::AddBool, read ? &truth : nullptr,
                   "true or false");
    }
    case FieldDescriptor::CPPTYPE_ENUM: {
      const auto& type = *field->enum_type();
      const std::optional<int64_t> number = ParseWhole(text, INT32_MAX);
      const auto* value =
          number ? type.FindValueByNumber(static_cast<int>(*number)) : FindByWord(type, text);
      const std::string names =
          "one of " + NamesOf(type, type.value_count(), &google::protobuf::EnumDescriptor::value);
      return store(&Reflection::SetEnum, &Reflection::AddEnum, value ? &value : nullptr,
                   names.c_str());
    }
    default: break;
  }
  std::string bytes = text;
  if (field->type() != FieldDescriptor::TYPE_BYTES) {
    if (!text.empty()) SPARSED_RETURN_IF_ERROR(CheckName(text));
  } else if (!absl::Base64Unescape(text, &bytes) && !absl::WebSafeBase64Unescape(text, &bytes)) {
    return Invalid("{} is not base64", field->name());
  }
  field->is_repeated() ? reflection.AddString(&message, field, bytes)
                       : reflection.SetString(&message, field, bytes);
  return absl::OkStatus();
}

}  // namespace

int LineOf(const YAML::Node& node) { return std::max(node.Mark().line, 0) + 1; }

absl::Status AtLine(int line, const absl::Status& status) {
  return WithContext(status, fmt::format("line {}", line));
}

absl::StatusOr<std::vector<YamlEntry>> EntriesOf(const YAML::Node& node, const std::string& what) {
  if (!node.IsMap()) return AtLine(LineOf(node), Invalid("{} must be `key: value` pairs", what));
  std::vector<YamlEntry> entries;
  std::set<std::string> seen;
  for (const auto& pair : node) {
    SPARSED_ASSIGN_OR_RETURN(const std::string key, TextOf(pair.first, "a key of " + what));
    const int line = LineOf(pair.first);
    if (!seen.insert(key).second) return AtLine(line, Invalid("{} comes twice", Quoted(key)));
    if (pair.second.IsNull()) return AtLine(line, Invalid("{} has no value", Quoted(key)));
    entries.push_back({key, line, pair.second});
  }
  return entries;
}

absl::StatusOr<std::string> TextOf(const YAML::Node& node, const std::string& what) {
  if (node.IsScalar()) return node.Scalar();
  return AtLine(LineOf(node), Invalid("{} must be a single word or number", what));
}

absl::Status MessageReader::Read(const YAML::Node& node, const std::string& what, Message& message,
                                 int depth) {
  const auto& type = *message.GetDescriptor();
  if (depth > kMaxDepth) return AtLine(LineOf(node), Invalid("this is nested too deeply"));
  if (&type == v1::Operand::descriptor() && node.IsScalar()) {
    return AtLine(LineOf(node), Invalid("{0} is an operand: write {{variable: {1}}} for an input, "
                                        "{{step: {1}}} for a step's result or {{number: {1}}}",
                                        what, Quoted(node.Scalar())));
  }
  messages_.emplace_back(&message, LineOf(node));
  SPARSED_ASSIGN_OR_RETURN(const std::vector<YamlEntry> entries, EntriesOf(node, what));
  std::map<const void*, std::string> taken;  // By field, or by the oneof that it belongs to.
  for (const auto& [key, line, value] : entries) {
    const FieldDescriptor* field = type.FindFieldByName(key);
    if (field == nullptr) field = type.FindFieldByCamelcaseName(key);
    if (field == nullptr) {
      return AtLine(
          line, Invalid("{} has no field {}; it has {}", what, Quoted(key),
                        NamesOf(type, type.field_count(), &google::protobuf::Descriptor::field)));
    }
    const void* group = field->containing_oneof();
    if (const auto [other, is_new] = taken.emplace(group ? group : field, key); !is_new) {
      return AtLine(line, Invalid("{} has both {} and {}", what, other->second, key));
    }
    if (!field->is_repeated()) {
      SPARSED_RETURN_IF_ERROR(ReadValue(value, field, message, depth));
      continue;
    }
    if (!value.IsSequence()) return AtLine(line, Invalid("{} must be a list", key));
    for (const YAML::Node& element : value) {
      SPARSED_RETURN_IF_ERROR(ReadValue(element, field, message, depth));
    }
  }
  return absl::OkStatus();
}

absl::Status MessageReader::ReadValue(const YAML::Node& node, const FieldDescriptor* field,
                                      Message& message, int depth) {
  const std::string name = fmt::format("{}", field->name());
  bytes_ += kBytesPerValue + std::ssize(node.Scalar());
  if (bytes_ > kMaxBytes) {
    return AtLine(LineOf(node), Invalid("the steps take more than {}: put data in input files",
                                        FormatBytes(kMaxBytes)));
  }
  if (field->message_type() == nullptr) {
    SPARSED_RETURN_IF_ERROR(TextOf(node, name).status());
    return AtLine(LineOf(node), SetScalar(node, field, message));
  }
  const auto& reflection = *message.GetReflection();
  if (!field->is_repeated()) {
    return Read(node, name, *reflection.MutableMessage(&message, field), depth + 1);
  }
  return Read(node, "an item of " + name, *reflection.AddMessage(&message, field), depth + 1);
}

}  // namespace sparsed::cli
