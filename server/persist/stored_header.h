// The JSON at the start of a stored file.
#pragma once

#include <string_view>
#include <vector>

#include "server/persist/stored_file.h"

namespace sparsed {

inline constexpr std::string_view kHeaderOpening = R"({"__metadata__":{"sha256":")";
static_assert(sizeof(uint64_t) + kHeaderOpening.size() == kChecksumOffset);

// The arrays that the file holds, in its order.
std::vector<ValueArray> StoredArrays(const ValueLayout& layout);

// Padded to eight bytes, and with zeros for the checksum.
std::string FormatHeader(const StoredHeader& header);

// INVALID_ARGUMENT for a header that is wrong, and UNIMPLEMENTED for one of another version.
absl::StatusOr<StoredHeader> ParseHeader(std::string_view text);

}  // namespace sparsed
