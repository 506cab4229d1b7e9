// Element types, and the step from a type known at run time to a template argument.
#pragma once

#include <cstdint>
#include <optional>
#include <string_view>
#include <type_traits>

#include "kernels/core/half.h"

namespace sparsed {

enum class DType { kF16, kBF16, kF32, kF64, kI32, kI64, kBool };

// An element of kBool. Unlike `bool` it may hold any byte, as a client's data can: zero is false.
class Bool {
 public:
  Bool() = default;
  template <typename Number>
    requires std::is_arithmetic_v<Number>
  SPARSED_HOST_DEVICE constexpr explicit Bool(Number value) : byte_(value != 0) {}

  SPARSED_HOST_DEVICE constexpr explicit operator bool() const { return byte_ != 0; }
  SPARSED_HOST_DEVICE constexpr explicit operator double() const { return byte_ != 0; }

 private:
  uint8_t byte_;
};

// "f16", "bf16", "f32", "f64", "i32", "i64" or "bool".
std::string_view DTypeName(DType dtype);
std::optional<DType> ParseDType(std::string_view name);

constexpr bool IsInteger(DType dtype) { return dtype == DType::kI32 || dtype == DType::kI64; }

// True for the types that sparse matrices hold and that arithmetic runs in.
constexpr bool IsReal(DType dtype) { return dtype == DType::kF32 || dtype == DType::kF64; }

constexpr bool IsFloatingPoint(DType dtype) {
  return IsReal(dtype) || dtype == DType::kF16 || dtype == DType::kBF16;
}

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
  if constexpr (std::is_same_v<U, Bool>) return DType::kBool;
}

// Ends the program: code was given a type that its caller should have refused.
[[noreturn]] void UnexpectedDType(DType dtype);

// Each Visit function calls `visit` with a zero of the C++ type that `dtype` stands for:
//   VisitReal(dtype, [&]<typename T>(T) { ... });
// A type that it does not list never runs another's code: it is an UnexpectedDType.
template <typename T, typename... Others, typename Visitor>
constexpr decltype(auto) VisitOneOf(DType dtype, Visitor&& visit) {
  if constexpr (sizeof...(Others) > 0) {
    if (dtype != DTypeOf<T>()) return VisitOneOf<Others...>(dtype, visit);
  } else if (dtype != DTypeOf<T>()) {
    UnexpectedDType(dtype);
  }
  return visit(T{});
}

template <typename Visitor>
constexpr decltype(auto) VisitReal(DType dtype, Visitor&& visit) {
  return VisitOneOf<float, double>(dtype, visit);
}

template <typename Visitor>
constexpr decltype(auto) VisitFloatingPoint(DType dtype, Visitor&& visit) {
  return VisitOneOf<float, double, Half, BFloat16>(dtype, visit);
}

template <typename Visitor>
constexpr decltype(auto) VisitIndex(DType dtype, Visitor&& visit) {
  return VisitOneOf<int32_t, int64_t>(dtype, visit);
}

// Every type. The compiler reports one that is missing here.
template <typename Visitor>
constexpr decltype(auto) VisitDType(DType dtype, Visitor&& visit) {
  switch (dtype) {
    case DType::kF16: return visit(Half{});
    case DType::kBF16: return visit(BFloat16{});
    case DType::kF32: return visit(float{});
    case DType::kF64: return visit(double{});
    case DType::kI32: return visit(int32_t{});
    case DType::kI64: return visit(int64_t{});
    case DType::kBool: return visit(Bool{});
  }
  __builtin_unreachable();
}

constexpr int64_t SizeOf(DType dtype) {
  return VisitDType(dtype, [](auto zero) { return static_cast<int64_t>(sizeof(zero)); });
}

// The type of a result that mixes the two, by NumPy 2's rules. f16 with bf16 gives f32.
constexpr DType Promote(DType a, DType b) {
  if (a == b || b == DType::kBool) return a;
  if (a == DType::kBool) return b;
  if (IsInteger(a) && IsInteger(b)) return DType::kI64;
  const bool wide = IsInteger(a) || IsInteger(b) || a == DType::kF64 || b == DType::kF64;
  return wide ? DType::kF64 : DType::kF32;
}

}  // namespace sparsed
