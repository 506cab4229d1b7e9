#include "kernels/runtime/shortage.h"

#include "kernels/core/text.h"

namespace sparsed {
namespace {

constexpr char kShortfallPayload[] = "sparsed/shortfall";

}  // namespace

void SetShortfall(absl::Status& failure, int64_t bytes) {
  // Clang cannot link to the constructor that moves a string, in an Abseil that GCC built.
  const std::string text = std::to_string(bytes);
  failure.SetPayload(kShortfallPayload, absl::Cord(text));
}

std::optional<int64_t> ShortfallOf(const absl::Status& failure) {
  const auto payload = failure.GetPayload(kShortfallPayload);
  if (!payload) return std::nullopt;
  return std::stoll(std::string(*payload));
}

std::string FormatShortage(int64_t needed, int64_t available) {
  return FormatBytes(needed) == FormatBytes(available)
             ? fmt::format("needs {} B but only {} B", needed, available)
             : fmt::format("needs {} but only {}", FormatBytes(needed), FormatBytes(available));
}

}  // namespace sparsed
