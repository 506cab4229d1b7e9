// Numbers as text files spell them.
#pragma once

#include <fast_float/fast_float.h>

#include <bit>
#include <cmath>
#include <cstdint>
#include <optional>
#include <string>
#include <string_view>

namespace sparsed::formats {

// The typographic one, in UTF-8.
inline constexpr std::string_view kMinusSign = "\xe2\x88\x92";

// Parses the plain, finite number at `begin` and returns its end, or null if there is none. This is
// the quick path: whatever it does not take whole is for ParseNumber to decide. The text before
// `end` is not empty and does not end in a minus sign.
inline const char* ScanNumber(const char* begin, const char* end, double& value,
                              char decimal_mark = '.') {
  const fast_float::parse_options options(fast_float::chars_format::general, decimal_mark);
  // Signs follow no pattern, so a branch on them, as fast_float has, is often mispredicted.
  const bool negative = *begin == '-';
  const char* const digits = begin + static_cast<int>(negative);
  if (*digits == '-') return nullptr;
  const auto result = fast_float::from_chars_advanced(digits, end, value, options);
  value = std::bit_cast<double>(std::bit_cast<uint64_t>(value) | uint64_t{negative} << 63);
  return result.ec == std::errc() && std::isfinite(value) ? result.ptr : nullptr;
}

// The number that is the whole of `text`. Also takes a plus sign, a typographic minus, Fortran's
// exponents with a D or no letter, nan and inf. Refuses digits that would round to infinity.
std::optional<double> ParseNumber(std::string_view text, char decimal_mark = '.');

// Why ParseNumber refused `text`, for a message.
std::string WhyNotANumber(std::string_view text);

}  // namespace sparsed::formats
