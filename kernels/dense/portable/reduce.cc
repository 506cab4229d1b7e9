// Sums, norms and extremes. Floating-point numbers add in f64, in an order that the shape alone
// fixes. Integers add exactly.
#include "kernels/dense/kernels.h"
#include "kernels/primitives/ordered_key.h"
#include "kernels/primitives/rows.h"
#include "kernels/sparse/csr.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

// NaN if either is.
struct LargerOrNan {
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

// What a reduction reads: each gives the term for the element `at`, which is k-th along the axis.
template <typename Total, typename T>
struct Terms {
  SPARSED_HOST_DEVICE Total operator()(int64_t at, int64_t /*k*/) const {
    if constexpr (std::is_same_v<T, Bool>) {
      return static_cast<bool>(data[at]);
    } else {
      return static_cast<Total>(data[at]);
    }
  }
  const T* data;
};

template <typename T>
struct ExtremeTerms {
  SPARSED_HOST_DEVICE Extreme operator()(int64_t at, int64_t k) const {
    return Extreme::Of(data[at], k, smallest);
  }
  const T* data;
  bool smallest;
};

// Where totals go: each has a call Store(at, total).
template <typename Total>
struct PartialTotals {
  SPARSED_HOST_DEVICE void Store(int64_t at, Total total) const { data[at] = total; }
  Total* data;
};

template <typename T>
struct RoundedSums {
  SPARSED_HOST_DEVICE void Store(int64_t at, double sum) const {
    data[at] = static_cast<T>(sum / divisor);
  }
  T* data;
  double divisor = 1;
};

template <typename Word>
struct FoundExtremes {
  SPARSED_HOST_DEVICE void Store(int64_t at, Extreme found) const {
    values[at] = x[(at / axis.inner * axis.length + found.index) * axis.inner + at % axis.inner];
    indices[at] = found.index;
  }
  const Word* x;
  AxisSplit axis;
  Word* values;
  int64_t* indices;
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

// Shrinks the middle axis to `parts`, each the total of at most kFanIn elements.
constexpr int64_t kFanIn = 64;

template <typename Total, typename In, typename Combine, typename Out>
absl::Status FoldParts(In in, const AxisSplit& axis, int64_t parts, Combine combine, Out out,
                       Stream& stream) {
  const int64_t length = axis.length;
  const int64_t inner = axis.inner;
  return ForEach(
      axis.outer * parts * inner, stream, SPARSED_LAMBDA(int64_t at) {
        const int64_t part = at / inner % parts;
        const int64_t line = at / inner / parts * length * inner + at % inner;
        Total total{};
        for (int64_t i = 0; i < kFanIn; ++i) {
          const int64_t k = kInterleave ? i * parts + part : part * kFanIn + i;
          if (k >= length) break;
          total = combine(total, in(line + k * inner, k));
        }
        out.Store(at, total);
      });
}

template <typename Total, typename In, typename Combine, typename Out>
absl::Status FoldAxis(In in, const AxisSplit& axis, Combine combine, Out out, Stream& stream) {
  if (axis.length <= kFanIn) return FoldParts<Total>(in, axis, 1, combine, out, stream);
  const AxisSplit rest{axis.outer, CeilDiv(axis.length, kFanIn), axis.inner};
  SPARSED_ASSIGN_OR_RETURN(
      const DeviceArray parts,
      stream.AllocateScratch(rest.outer * rest.length * rest.inner * sizeof(Total)));
  SPARSED_RETURN_IF_ERROR(FoldParts<Total>(in, axis, rest.length, combine,
                                           PartialTotals<Total>{parts.data<Total>()}, stream));
  return FoldAxis<Total>(Terms<Total, Total>{parts.data<Total>()}, rest, combine, out, stream);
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
        Fold(Reduction::kLargest, x, x, count, LargerOrNan(), scratch.data<double>(), stream));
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
                    const AxisSplit& axis, const DeviceArray& result, Stream& stream) {
  if (result.size() != 1) return SPARSED_BACKEND::Mean(x, axis, 1, result, stream);
  return VisitFloatingPoint(x.dtype(), [&]<typename T>(T) {
    const T* in = x.data<T>();
    T* out = result.data<T>();
    if (reduction == Reduction::kEuclidean) return Euclidean(in, x.size(), out, stream);
    if (reduction == Reduction::kLargest) {
      return Fold(reduction, in, in, x.size(), LargerOrNan(), out, stream);
    }
    return Fold(reduction, in, y.data<const T>(), x.size(), Plus(), out, stream);
  });
}

absl::Status Mean(const DeviceArray& x, const AxisSplit& axis, double divisor,
                  const DeviceArray& result, Stream& stream) {
  return VisitFloatingPoint(x.dtype(), [&]<typename T>(T) {
    return FoldAxis<double>(Terms<double, T>{x.data<T>()}, axis, Plus(),
                            RoundedSums<T>{result.data<T>(), divisor}, stream);
  });
}

absl::Status FindExtremes(const DeviceArray& x, const AxisSplit& axis, bool smallest,
                          const Picked& result, Stream& stream) {
  return VisitDType(x.dtype(), [&]<typename T>(T) {
    using Word = WordOf<T>;
    const FoundExtremes<Word> out{x.data<Word>(), axis, result.values.data<Word>(),
                                  result.indices.data<int64_t>()};
    return FoldAxis<Extreme>(ExtremeTerms<T>{x.data<T>(), smallest}, axis, MoreExtreme(), out,
                             stream);
  });
}

absl::Status SumIntegers(const DeviceArray& x, const AxisSplit& axis, const DeviceArray& result,
                         const DeviceArray& overflows, Stream& stream) {
  const CheckedSums sums{OffsetsView(result), result.dtype() == DType::kI32 ? INT32_MAX : INT64_MAX,
                         overflows.data<int64_t>()};
  return VisitOneOf<int32_t, int64_t, Bool>(x.dtype(), [&]<typename T>(T) {
    return FoldAxis<ExactSum>(Terms<ExactSum, T>{x.data<T>()}, axis, Plus(), sums, stream);
  });
}

}  // namespace sparsed::SPARSED_BACKEND
