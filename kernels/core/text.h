// The wording of messages. Not for .cu files: nvcc warns about fmt's headers.
#pragma once

#include <fmt/format.h>
#include <fmt/ranges.h>

#include <cstdint>
#include <string>
#include <string_view>
#include <utility>

#include "absl/status/status.h"

namespace sparsed {

template <typename... Args>
absl::Status Invalid(fmt::format_string<Args...> format, Args&&... args) {
  return absl::InvalidArgumentError(fmt::format(format, std::forward<Args>(args)...));
}

// `status` with "context: " before its message. Keeps the code and the payloads; OK stays OK.
absl::Status WithContext(const absl::Status& status, std::string_view context);

// A user's text with control characters, quotes and bytes that are not UTF-8 escaped, so that it
// stays text in a message, a log or a terminal.
std::string Escaped(std::string_view text);

// Escaped(text) in double quotes, cut short past 255 bytes.
std::string Quoted(std::string_view text);

// "512 B", "1.5 KiB", "3.2 GiB".
std::string FormatBytes(int64_t bytes);

}  // namespace sparsed
