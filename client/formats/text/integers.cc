#include "client/formats/text/integers.h"

#include <charconv>

#include "client/formats/text/number.h"
#include "kernels/core/status.h"
#include "kernels/core/text.h"

namespace sparsed::formats {
namespace {

// The digits of a plain integer, without its sign, leading zeros and a fraction of zeros. Empty for
// any other number.
std::string_view DigitsOf(std::string_view text) {
  if (text.starts_with(kMinusSign)) text.remove_prefix(kMinusSign.size());
  if (const size_t mark = text.find_first_of(".,");
      mark != text.npos && text.find_first_not_of('0', mark + 1) == text.npos) {
    text = text.substr(0, mark);
  }
  const size_t first = text.find_first_not_of("+-0");
  if (first == text.npos || text.find_first_not_of("0123456789", first) != text.npos) return {};
  return text.substr(first);
}

}  // namespace

bool IsRoundedInteger(std::string_view text, double number) {
  if (!MayBeRounded(number)) return false;
  const std::string_view digits = DigitsOf(text);
  return !digits.empty() && digits != fmt::format("{:.0f}", std::fabs(number));
}

bool RoundedIntegers::Add(int64_t position, std::string_view text) {
  const std::string_view digits = DigitsOf(text);
  int64_t magnitude = 0;  // Enough, since f64 does not round the lowest i64.
  if (std::from_chars(digits.data(), digits.data() + digits.size(), magnitude).ec != std::errc()) {
    return false;
  }
  const bool negative = text.starts_with('-') || text.starts_with(kMinusSign);
  integers_.push_back({position, negative ? -magnitude : magnitude});
  return true;
}

void RoundedIntegers::Append(const RoundedIntegers& later, int64_t start) {
  for (const auto& [position, value] : later.integers_) {
    integers_.push_back({start + position, value});
  }
}

absl::StatusOr<HostArray> RoundedIntegers::Restore(const HostArray& numbers) const {
  SPARSED_ASSIGN_OR_RETURN(HostArray result, HostArray::Allocate(DType::kI64, numbers.size()));
  auto rounded = integers_.begin();
  for (int64_t i = 0; i < numbers.size(); ++i) {
    const double number = numbers.As<double>()[i];
    if (rounded != integers_.end() && rounded->position == i) {
      result.As<int64_t>()[i] = (rounded++)->value;
    } else if (number >= -0x1p63 && number < 0x1p63 && number == std::trunc(number)) {
      result.As<int64_t>()[i] = static_cast<int64_t>(number);
    } else {
      return Invalid("value {} is {}, which i64 cannot hold", i + 1, number);
    }
  }
  return result;
}

}  // namespace sparsed::formats
