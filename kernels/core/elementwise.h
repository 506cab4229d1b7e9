// The functions that Map applies, and the operands that it takes.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/core/device_array.h"
#include "kernels/core/shape.h"

namespace sparsed {

// Those before kAxpby have the numbers and meanings of sparsed.v1.Function.
enum class Function {
  kCopy,
  kNegate,
  kAbs,
  kSign,
  kFloor,
  kCeil,
  kRound,
  kIsFinite,
  kSqrt,
  kExp,
  kLog,
  kSin,
  kCos,
  kTanh,
  kSigmoid,
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kPower,
  kAtan2,
  kMinimum,
  kMaximum,
  kEqual,
  kNotEqual,
  kLess,
  kLessEqual,
  kGreater,
  kGreaterEqual,
  kWhere,
  kRelu,
  kReluDerivative,
  kGelu,
  kGeluDerivative,
  kAnd,
  kOr,
  kXor,
  kNot,
  kAxpby,  // a * b + c * d, without the second product where c is zero.
};

inline constexpr int kMaxArity = 4;

struct Signature {
  int arity;
  // The operands' types that it takes.
  bool floating_point, integers, booleans;

  constexpr bool Takes(DType dtype) const {
    return IsFloatingPoint(dtype) ? floating_point : IsInteger(dtype) ? integers : booleans;
  }
};

constexpr Signature SignatureOf(Function function) {
  using enum Function;
  switch (function) {
    case kCopy:
    case kAbs:
    case kFloor:
    case kCeil:
    case kRound:
    case kIsFinite: return {1, true, true, true};
    case kNegate:
    case kSign: return {1, true, true, false};
    case kSqrt:
    case kExp:
    case kLog:
    case kSin:
    case kCos:
    case kTanh:
    case kSigmoid:
    case kRelu:
    case kReluDerivative:
    case kGelu:
    case kGeluDerivative: return {1, true, false, false};
    case kNot: return {1, false, true, true};
    case kAdd:
    case kMultiply:
    case kMinimum:
    case kMaximum:
    case kEqual:
    case kNotEqual:
    case kLess:
    case kLessEqual:
    case kGreater:
    case kGreaterEqual: return {2, true, true, true};
    case kSubtract: return {2, true, true, false};
    case kDivide:
    case kPower:
    case kAtan2: return {2, true, false, false};
    case kAnd:
    case kOr:
    case kXor: return {2, false, true, true};
    case kWhere: return {3, true, true, true};
    case kAxpby: return {4, true, true, false};
  }
  __builtin_unreachable();
}

// Three extents or strides. A shape of lower rank is padded in front.
using Extents = std::array<int64_t, kMaxRank>;

// An array read with strides, in elements, or `number` everywhere if the array is empty.
struct MapOperand {
  DeviceArray array;
  Extents strides = {};
  double number = 0;
};

// What Reduce adds up, or for kLargest takes the largest of.
enum class Reduction { kSum, kDot, kMagnitudes, kLargest, kEuclidean };

// An array as outer x length x inner, of which the middle axis is reduced.
struct ReducedAxis {
  int64_t outer = 1;
  int64_t length = 0;
  int64_t inner = 1;
};

// The entries that Select keeps: those whose column - row is from `lowest` to `highest`, and whose
// magnitude is not `threshold` or less.
struct Selection {
  int64_t lowest = INT64_MIN;
  int64_t highest = INT64_MAX;
  bool diagonal = true;  // False drops it, whatever the bounds.
  double threshold = -1;
};

}  // namespace sparsed
