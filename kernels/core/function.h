// The element-wise functions, and the operands that each takes.
#pragma once

#include "kernels/core/dtype.h"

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

}  // namespace sparsed
