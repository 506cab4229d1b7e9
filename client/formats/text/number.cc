#include "client/formats/text/number.h"

#include <algorithm>

#include "absl/strings/ascii.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

std::optional<double> ParseAllowingOverflow(std::string_view text, char decimal_mark) {
  std::string plain(text);
  if (plain.starts_with(kMinusSign)) plain.replace(0, kMinusSign.size(), "-");
  if (plain.starts_with('+') && !plain.starts_with("+-")) plain.erase(0, 1);
  std::ranges::replace_if(plain, [](char c) { return c == 'd' || c == 'D'; }, 'e');
  // Fortran drops the E to make room for a third digit: 0.125-101.
  if (const size_t sign = plain.find_last_of("+-");
      sign != plain.npos && sign + 4 == plain.size() && plain.find(decimal_mark) < sign &&
      absl::ascii_isdigit(plain[sign - 1]) && plain[sign + 1] != '0') {
    plain.insert(sign, "e");
  }
  double value = 0;
  const char* const end = plain.data() + plain.size();
  const fast_float::parse_options options(fast_float::chars_format::general, decimal_mark);
  const auto result = fast_float::from_chars_advanced(plain.c_str(), end, value, options);
  // Newer versions of fast_float report a result out of range, and all give zero or infinity.
  if (result.ec == std::errc::invalid_argument || result.ptr != end) return std::nullopt;
  return value;
}

}  // namespace

std::optional<double> ParseNumber(std::string_view text, char decimal_mark) {
  const std::optional<double> value = ParseAllowingOverflow(text, decimal_mark);
  const bool overflows = value && std::isinf(*value) && text.find_first_of("iI") == text.npos;
  return overflows ? std::nullopt : value;
}

std::string WhyNotANumber(std::string_view text) {
  if (ParseAllowingOverflow(text, '.')) return fmt::format("{} is too large for f64", Quoted(text));
  if (ParseNumber(text, ',')) {
    return fmt::format("{} has a comma; write numbers with a decimal point only", Quoted(text));
  }
  const auto made_of = [&](std::string_view others) {
    return std::ranges::any_of(text, absl::ascii_isdigit) && std::ranges::all_of(text, [&](char c) {
             return absl::ascii_isdigit(c) || others.find(c) != others.npos;
           });
  };
  std::string_view hint;
  if (made_of("+-.eE()ij") && text.find_first_of("ij") != text.npos) {
    hint = "; complex values are not supported";
  } else if (made_of("-,.' \u00a0\u202f") && text.find('-', 1) == text.npos) {
    hint = "; use no thousands separators, and one kind of separator between numbers";
  }
  return fmt::format("{} is not a number{}", Quoted(text), hint);
}

}  // namespace sparsed::formats
