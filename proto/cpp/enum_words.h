// The words that people use for the values of an enum.
#pragma once

#include <string>
#include <string_view>

#include "google/protobuf/descriptor.h"
#include "google/protobuf/generated_enum_reflection.h"

namespace sparsed {

// "block_jacobi" for PRECONDITIONER_BLOCK_JACOBI.
std::string WordFor(const google::protobuf::EnumValueDescriptor& value);

template <typename Enum>
  requires std::is_enum_v<Enum>
std::string WordFor(Enum value) {
  const auto* found = google::protobuf::GetEnumDescriptor<Enum>()->FindValueByNumber(value);
  return found == nullptr ? "unknown" : WordFor(*found);
}

// The value that has this word or name, in either case and with hyphens for underscores, or null.
const google::protobuf::EnumValueDescriptor* FindByWord(
    const google::protobuf::EnumDescriptor& type, std::string_view word);

}  // namespace sparsed
