// Element-wise kernels. One template serves every function: all threads take the same case of its
// switch, which costs nothing beside the memory traffic.
#include "kernels/dense/activation.h"
#include "kernels/dense/kernels.h"
#include "kernels/primitives/portable.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

// The type that arithmetic on T runs in.
template <typename T>
using Wide = std::conditional_t<!IsFloatingPoint(DTypeOf<T>()), int64_t,
                                std::conditional_t<std::is_same_v<T, double>, double, float>>;

template <typename T>
SPARSED_HOST_DEVICE Wide<T> Widen(T value) {
  if constexpr (std::is_arithmetic_v<T>) {
    return value;
  } else if constexpr (std::is_same_v<T, Bool>) {
    return static_cast<bool>(value);
  } else {
    return static_cast<float>(static_cast<double>(value));
  }
}

// Modular, as unsigned arithmetic is. The low half of each result is the one for i32.
SPARSED_HOST_DEVICE int64_t ApplyArithmetic(Function function, int64_t a, int64_t b, int64_t c,
                                            int64_t d) {
  const auto x = static_cast<uint64_t>(a);
  const auto y = static_cast<uint64_t>(b);
  switch (function) {
    case Function::kNegate: return -x;
    case Function::kAbs: return a < 0 ? -x : x;
    case Function::kIsFinite: return 1;
    case Function::kAdd: return x + y;
    case Function::kSubtract: return x - y;
    case Function::kMultiply: return x * y;
    case Function::kMinimum: return a < b ? a : b;
    case Function::kMaximum: return a > b ? a : b;
    case Function::kAnd: return a & b;
    case Function::kOr: return a | b;
    case Function::kXor: return a ^ b;
    case Function::kNot: return ~a;
    case Function::kAxpby: return x * y + static_cast<uint64_t>(c) * static_cast<uint64_t>(d);
    default: return a;  // The roundings.
  }
}

template <typename W>
SPARSED_HOST_DEVICE W ApplyArithmetic(Function function, W a, W b, W c, W d) {
  switch (function) {
    case Function::kNegate: return -a;
    case Function::kAdd: return a + b;
    case Function::kSubtract: return a - b;
    case Function::kMultiply: return a * b;
    // Only NaN is unordered, and the sum hands it on.
    case Function::kMinimum: return a <= b ? a : b < a ? b : a + b;
    case Function::kMaximum: return a >= b ? a : b > a ? b : a + b;
    case Function::kAxpby: return c == 0 ? a * b : a * b + c * d;
    case Function::kAbs: return std::fabs(a);
    case Function::kFloor: return std::floor(a);
    case Function::kCeil: return std::ceil(a);
    case Function::kRound: return std::rint(a);
    case Function::kIsFinite: return std::isfinite(a);
    case Function::kSqrt: return std::sqrt(a);
    case Function::kExp: return std::exp(a);
    case Function::kLog: return std::log(a);
    case Function::kSin: return std::sin(a);
    case Function::kCos: return std::cos(a);
    case Function::kTanh: return std::tanh(a);
    case Function::kSigmoid: return 1 / (1 + std::exp(-a));
    case Function::kRelu: return Relu(a);
    case Function::kReluDerivative: return ReluDerivative(a);
    case Function::kGelu: return Gelu(a);
    case Function::kGeluDerivative: return GeluDerivative(a);
    case Function::kDivide: return a / b;
    case Function::kPower: return std::pow(a, b);
    default: return std::atan2(a, b);
  }
}

template <typename W>
SPARSED_HOST_DEVICE W Apply(Function function, W a, W b, W c, W d) {
  switch (function) {
    case Function::kCopy: return a;
    case Function::kSign: return a > 0 ? 1 : a < 0 ? -1 : a;
    case Function::kEqual: return a == b;
    case Function::kNotEqual: return a != b;
    case Function::kLess: return a < b;
    case Function::kLessEqual: return a <= b;
    case Function::kGreater: return a > b;
    case Function::kGreaterEqual: return a >= b;
    case Function::kWhere: return a != 0 ? b : c;
    default: return ApplyArithmetic(function, a, b, c, d);
  }
}

// An array of T, an array of Bool, or else a number.
template <typename T>
struct Source {
  const T* data;
  const Bool* mask;
  Extents strides;
  Wide<T> number;

  SPARSED_HOST_DEVICE Wide<T> At(int64_t at) const {
    if (data != nullptr) return Widen(data[at]);
    return mask == nullptr ? number : static_cast<Wide<T>>(Widen(mask[at]));
  }
};

using Offsets = std::array<int64_t, kMaxArity>;

// Where each operand has element `at` of the result. It goes from the last axis on, until the rest
// of `at` fits in one. Most operands have only one.
template <typename Index, typename Sources>
SPARSED_DEVICE Offsets OffsetsOf(int64_t at, const Extents& extents, const Sources& sources) {
  Index offsets[kMaxArity] = {};
  auto rest = static_cast<Index>(at);
  SPARSED_UNROLL
  for (int axis = kMaxRank - 1; axis >= 0; --axis) {
    const auto extent = static_cast<Index>(extents[axis]);
    const Index above = rest < extent ? 0 : rest / extent;
    SPARSED_UNROLL
    for (int i = 0; i < kMaxArity; ++i) {
      offsets[i] += (rest - above * extent) * static_cast<Index>(sources[i].strides[axis]);
    }
    if (above == 0) break;
    rest = above;
  }
  return {offsets[0], offsets[1], offsets[2], offsets[3]};
}

template <typename T>
absl::Status MapAs(Function function, std::span<const MapOperand> operands, const Extents& extents,
                   const DeviceArray& result, Stream& stream) {
  std::array<Source<T>, kMaxArity> sources{};
  for (size_t i = 0; i < operands.size(); ++i) {
    const DeviceArray& array = operands[i].array;
    const bool is_mask = array.dtype() != DTypeOf<T>();
    sources[i] = {is_mask ? nullptr : array.data<T>(), is_mask ? array.data<Bool>() : nullptr,
                  operands[i].strides, static_cast<Wide<T>>(operands[i].number)};
  }
  const int64_t count = result.size();
  T* values = result.dtype() == DTypeOf<T>() ? result.data<T>() : nullptr;
  Bool* truths = result.data<Bool>();
  return ForEach(
      count, stream, SPARSED_LAMBDA(int64_t at) {
        // Index arithmetic bounds this kernel, and 32 bits take a third of the instructions.
        const Offsets offsets = count <= INT32_MAX ? OffsetsOf<uint32_t>(at, extents, sources)
                                                   : OffsetsOf<int64_t>(at, extents, sources);
        const auto value =
            static_cast<T>(Apply(function, sources[0].At(offsets[0]), sources[1].At(offsets[1]),
                                 sources[2].At(offsets[2]), sources[3].At(offsets[3])));
        if (values != nullptr) {
          values[at] = value;
        } else {
          truths[at] = Bool(Widen(value));
        }
      });
}

// An integer goes straight to its new type: a double would round an i64 on the way.
template <typename To, typename From>
SPARSED_HOST_DEVICE To Convert(From value) {
  if constexpr (std::is_integral_v<From> && std::is_arithmetic_v<To>) {
    return static_cast<To>(value);
  } else {
    return FromDouble<To>(static_cast<double>(value));
  }
}

template <typename To, typename From>
absl::Status CastAs(const From* x, To* result, int64_t count, Stream& stream) {
  return ForEach(count, stream, SPARSED_LAMBDA(int64_t i) { result[i] = Convert<To>(x[i]); });
}

}  // namespace

absl::Status Map(Function function, std::span<const MapOperand> operands, DType dtype,
                 const Extents& extents, const DeviceArray& result, Stream& stream) {
  // An operand that is not given reads as zero.
  if (function == Function::kNot && dtype == DType::kBool) function = Function::kEqual;
  return VisitDType(
      dtype, [&]<typename T>(T) { return MapAs<T>(function, operands, extents, result, stream); });
}

absl::Status Cast(const DeviceArray& x, const DeviceArray& result, Stream& stream) {
  return VisitDType(x.dtype(), [&]<typename From>(From) {
    return VisitDType(result.dtype(), [&]<typename To>(To) {
      return CastAs(x.data<From>(), result.data<To>(), x.size(), stream);
    });
  });
}

}  // namespace sparsed::SPARSED_BACKEND
