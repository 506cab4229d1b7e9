// Sums and norms. Floating-point numbers add in f64, in an order that the shape alone fixes.
// Integers add exactly.
#include "kernels/dense/kernels.h"
#include "kernels/primitives/portable.h"
#include "kernels/sparse/csr.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

struct Plus {
  SPARSED_HOST_DEVICE double operator()(double a, double b) const { return a + b; }
};

// NaN if either is.
struct Larger {
  SPARSED_HOST_DEVICE double operator()(double a, double b) const {
    return a >= b ? a : b > a ? b : a + b;
  }
};

// The exponent of a power of two near `largest` that a double can hold the inverse of.
SPARSED_HOST_DEVICE int ScaleOf(double largest) {
  if (!std::isfinite(largest) || largest == 0) return 0;
  return static_cast<int>(fmin(fmax(std::ilogb(largest), -1000.0), 1000.0));
}

// No array of i64 is long enough to overflow it.
using ExactSum = __int128;

template <typename Total, typename T>
SPARSED_HOST_DEVICE Total TermOf(T value) {
  if constexpr (std::is_same_v<T, Bool>) {
    return static_cast<bool>(value);
  } else {
    return static_cast<Total>(value);
  }
}

// Where sums go: each has a call Store(at, sum).
template <typename T>
struct RoundedSums {
  template <typename Total>
  SPARSED_HOST_DEVICE void Store(int64_t at, Total sum) const {
    data[at] = static_cast<T>(sum);
  }
  T* data;
};

struct CheckedSums {
  OffsetsView data;
  int64_t largest;
  int64_t* overflows;  // Null if none can happen.

  SPARSED_DEVICE void Store(int64_t at, ExactSum sum) const {
    data.Set(at, static_cast<int64_t>(sum));
    if (sum > largest || sum < -largest - 1) AddAtomically(*overflows, 1);
  }
};

// Shrinks the middle axis to `parts`, each the sum of at most kFanIn elements.
constexpr int64_t kFanIn = 64;

template <typename Total, typename In, typename Out>
absl::Status SumParts(const In* in, const ReducedAxis& axis, int64_t parts, Out out,
                      Stream& stream) {
  const int64_t length = axis.length;
  const int64_t inner = axis.inner;
  return ForEach(
      axis.outer * parts * inner, stream, SPARSED_LAMBDA(int64_t at) {
        const int64_t part = at / inner % parts;
        const In* line = in + at / inner / parts * length * inner + at % inner;
        Total sum = 0;
        for (int64_t i = 0; i < kFanIn; ++i) {
          const int64_t k = kInterleave ? i * parts + part : part * kFanIn + i;
          if (k >= length) break;
          sum += TermOf<Total>(line[k * inner]);
        }
        out.Store(at, sum);
      });
}

template <typename Total, typename In, typename Out>
absl::Status SumAxis(const In* in, const ReducedAxis& axis, Out out, Stream& stream) {
  if (axis.length <= kFanIn) return SumParts<Total>(in, axis, 1, out, stream);
  const ReducedAxis rest{axis.outer, CeilDiv(axis.length, kFanIn), axis.inner};
  SPARSED_ASSIGN_OR_RETURN(
      const DeviceArray parts,
      stream.AllocateScratch(rest.outer * rest.length * rest.inner * sizeof(Total)));
  SPARSED_RETURN_IF_ERROR(
      SumParts<Total>(in, axis, rest.length, RoundedSums<Total>{parts.data<Total>()}, stream));
  return SumAxis<Total>(parts.data<const Total>(), rest, out, stream);
}

template <typename T, typename Out, typename Combine>
absl::Status Fold(Reduction reduction, const T* x, const T* y, int64_t count, Combine combine,
                  Out* result, Stream& stream) {
  const auto term = SPARSED_LAMBDA(int64_t i)->double {
    const auto value = static_cast<double>(x[i]);
    if (reduction == Reduction::kDot) return value * static_cast<double>(y[i]);
    return reduction == Reduction::kSum ? value : std::fabs(value);
  };
  return FoldAll(
      count, stream, term, combine,
      SPARSED_LAMBDA(double total) { *result = FromDouble<Out>(total); });
}

// The square of any narrower number fits in f64. Those of f64 are scaled by the largest first.
template <typename T>
absl::Status Euclidean(const T* x, int64_t count, T* result, Stream& stream) {
  DeviceArray scratch;
  if constexpr (std::is_same_v<T, double>) {
    SPARSED_ASSIGN_OR_RETURN(scratch, stream.Allocate(DType::kF64, 1));
    SPARSED_RETURN_IF_ERROR(
        Fold(Reduction::kLargest, x, x, count, Larger(), scratch.data<double>(), stream));
  }
  const double* largest = scratch.data<double>();
  const auto term = SPARSED_LAMBDA(int64_t i)->double {
    const double factor = largest == nullptr ? 1 : std::ldexp(1.0, -ScaleOf(*largest));
    const double value = static_cast<double>(x[i]) * factor;
    return value * value;
  };
  return FoldAll(
      count, stream, term, Plus(), SPARSED_LAMBDA(double total) {
        const int scale = largest == nullptr ? 0 : ScaleOf(*largest);
        *result = FromDouble<T>(std::ldexp(std::sqrt(total), scale));
      });
}

}  // namespace

absl::Status Reduce(Reduction reduction, const DeviceArray& x, const DeviceArray& y,
                    const ReducedAxis& axis, const DeviceArray& result, Stream& stream) {
  return VisitFloatingPoint(x.dtype(), [&]<typename T>(T) {
    const T* in = x.data<T>();
    T* out = result.data<T>();
    if (result.size() != 1) return SumAxis<double>(in, axis, RoundedSums<T>{out}, stream);
    if (reduction == Reduction::kEuclidean) return Euclidean(in, x.size(), out, stream);
    if (reduction == Reduction::kLargest) {
      return Fold(reduction, in, in, x.size(), Larger(), out, stream);
    }
    return Fold(reduction, in, y.data<const T>(), x.size(), Plus(), out, stream);
  });
}

absl::Status SumIntegers(const DeviceArray& x, const ReducedAxis& axis, const DeviceArray& result,
                         const DeviceArray& overflows, Stream& stream) {
  const CheckedSums sums{OffsetsView(result), result.dtype() == DType::kI32 ? INT32_MAX : INT64_MAX,
                         overflows.data<int64_t>()};
  return VisitOneOf<int32_t, int64_t, Bool>(x.dtype(), [&]<typename T>(T) {
    return SumAxis<ExactSum>(x.data<const T>(), axis, sums, stream);
  });
}

}  // namespace sparsed::SPARSED_BACKEND
