#include "kernels/core/dtype.h"

#include <array>

namespace sparsed {
namespace {

// In the order of DType.
constexpr std::array<std::string_view, 6> kNames = {"f16", "bf16", "f32", "f64", "i32", "i64"};

}  // namespace

std::string_view DTypeName(DType dtype) { return kNames[static_cast<size_t>(dtype)]; }

std::optional<DType> ParseDType(std::string_view name) {
  for (size_t i = 0; i < kNames.size(); ++i) {
    if (kNames[i] == name) return static_cast<DType>(i);
  }
  return std::nullopt;
}

}  // namespace sparsed
