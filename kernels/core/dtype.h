// Element types, and the step from a type known at run time to a template argument.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "kernels/core/half.h"

namespace sparsed {

// kI64 is for indices and offsets only: no object holds it as values.
enum class DType { kF16, kBF16, kF32, kF64, kI32, kI64 };

// "f16", "bf16", "f32", "f64", "i32" or "i64".
std::string_view DTypeName(DType dtype);
std::optional<DType> ParseDType(std::string_view name);

constexpr bool IsInteger(DType dtype) { return dtype == DType::kI32 || dtype == DType::kI64; }

// True for the types that sparse matrices hold and that arithmetic runs in.
constexpr bool IsReal(DType dtype) { return dtype == DType::kF32 || dtype == DType::kF64; }

// The narrower of i32 and i64 that holds every number from 0 to `largest`.
constexpr DType IndexTypeFor(int64_t largest) {
  return largest <= INT32_MAX ? DType::kI32 : DType::kI64;
}

template <typename T>
constexpr DType DTypeOf() {
  using U = std::remove_const_t<T>;
  if constexpr (std::is_same_v<U, Half>) return DType::kF16;
  if constexpr (std::is_same_v<U, BFloat16>) return DType::kBF16;
  if constexpr (std::is_same_v<U, float>) return DType::kF32;
  if constexpr (std::is_same_v<U, double>) return DType::kF64;
  if constexpr (std::is_same_v<U, int32_t>) return DType::kI32;
  if constexpr (std::is_same_v<U, int64_t>) return DType::kI64;
}

// Each Visit function calls `visit` with a zero of the C++ type that `dtype` stands for:
//   VisitReal(dtype, [&]<typename T>(T) { ... });

// `dtype` is f32 or f64.
template <typename Visitor>
constexpr decltype(auto) VisitReal(DType dtype, Visitor&& visit) {
  return dtype == DType::kF32 ? visit(float{}) : visit(double{});
}

// `dtype` is i32 or i64.
template <typename Visitor>
constexpr decltype(auto) VisitIndex(DType dtype, Visitor&& visit) {
  return dtype == DType::kI32 ? visit(int32_t{}) : visit(int64_t{});
}

template <typename Visitor>
constexpr decltype(auto) VisitDType(DType dtype, Visitor&& visit) {
  if (IsReal(dtype)) return VisitReal(dtype, visit);
  if (IsInteger(dtype)) return VisitIndex(dtype, visit);
  return dtype == DType::kF16 ? visit(Half{}) : visit(BFloat16{});
}

constexpr int64_t SizeOf(DType dtype) {
  return VisitDType(dtype, [](auto zero) { return static_cast<int64_t>(sizeof(zero)); });
}

}  // namespace sparsed
