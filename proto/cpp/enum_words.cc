#include "proto/cpp/enum_words.h"

#include <algorithm>

#include "absl/strings/ascii.h"

namespace sparsed {

std::string WordFor(const google::protobuf::EnumValueDescriptor& value) {
  // Every enum begins with PREFIX_UNSPECIFIED.
  const size_t prefix = value.type()->value(0)->name().rfind('_') + 1;
  return absl::AsciiStrToLower(std::string(value.name()).substr(prefix));
}

const google::protobuf::EnumValueDescriptor* FindByWord(
    const google::protobuf::EnumDescriptor& type, std::string_view word) {
  std::string plain = absl::AsciiStrToLower(std::string(word));
  std::ranges::replace(plain, '-', '_');
  // The default algorithm has no name of its own in the proto.
  if (plain == "ours" && type.name() == "Algorithm") return type.value(0);
  for (int i = 0; i < type.value_count(); ++i) {
    const google::protobuf::EnumValueDescriptor* value = type.value(i);
    if (plain == WordFor(*value) || plain == absl::AsciiStrToLower(value->name())) return value;
  }
  return nullptr;
}

}  // namespace sparsed
