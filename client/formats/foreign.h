// Recognises the formats that are not read, so that none is taken for another.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>

#include "absl/status/status.h"

namespace sparsed::formats {

// Each refusal names the format, and a way to convert it.

// `head` is a file's first bytes.
absl::Status RefuseForeignBytes(std::string_view head);

// `head` is a file's first lines, each ending in "\n".
absl::Status RefuseForeignText(std::string_view head);

// `line` is a comment of a Matrix Market header.
absl::Status RefuseAmgxExtension(std::string_view line);

// Octave's text of one dense matrix is read as a table. For such a file, the number of values that
// its first variable declares.
std::optional<int64_t> OctaveValueCount(std::string_view head);

// For Octave's text that is not such a table. `cause` says how that shows.
absl::Status RefuseOctave(std::string_view cause);

}  // namespace sparsed::formats
