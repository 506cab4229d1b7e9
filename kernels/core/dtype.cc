#include "kernels/core/dtype.h"

#include <fmt/format.h>

#include <array>
#include <cstdlib>

namespace sparsed {
namespace {

constexpr std::array kDTypes = {DType::kF16, DType::kBF16, DType::kF32, DType::kF64,
                                DType::kI32, DType::kI64,  DType::kBool};

}  // namespace

std::string_view DTypeName(DType dtype) {
  switch (dtype) {
    case DType::kF16: return "f16";
    case DType::kBF16: return "bf16";
    case DType::kF32: return "f32";
    case DType::kF64: return "f64";
    case DType::kI32: return "i32";
    case DType::kI64: return "i64";
    case DType::kBool: return "bool";
  }
  __builtin_unreachable();
}

std::optional<DType> ParseDType(std::string_view name) {
  for (const DType dtype : kDTypes) {
    if (DTypeName(dtype) == name) return dtype;
  }
  return std::nullopt;
}

void UnexpectedDType(DType dtype) {
  fmt::print(stderr, "internal error: no code for elements of {}\n", DTypeName(dtype));
  std::abort();
}

}  // namespace sparsed
