#include "server/rpc/sizes.h"

#include <CLI/Error.hpp>
#include <CLI/Validators.hpp>
#include <charconv>
#include <cmath>

#include "absl/strings/numbers.h"

namespace sparsed {

std::optional<double> ParseNumber(const std::string& text, bool is_size) {
  double number = 0;
  const char* const end = text.data() + text.size();
  const auto [rest, error] = std::from_chars(text.data(), end, number, std::chars_format::fixed);
  if (error != std::errc()) return std::nullopt;
  if (!is_size)
    return rest == end && number == std::floor(number) ? std::optional(number) : std::nullopt;
  std::string unit = "1 " + std::string(rest, end);
  try {
    CLI::AsSizeValue(/*kb_is_1000=*/true)(unit);
  } catch (const CLI::Error&) {
    return std::nullopt;
  }
  double factor = 0;
  return absl::SimpleAtod(unit, &factor) ? std::optional(number * factor) : std::nullopt;
}

}  // namespace sparsed
