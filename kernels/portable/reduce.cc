// Sums and norms. They add in f64, in an order that the shape alone fixes.
#include "kernels/portable/backend.h"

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

// Shrinks the middle axis to `parts`, each the sum of at most kFanIn elements.
constexpr int64_t kFanIn = 64;

template <typename In, typename Out>
absl::Status SumParts(const In* in, const ReducedAxis& axis, int64_t parts, Out* out,
                      Stream& stream) {
  const int64_t length = axis.length;
  const int64_t inner = axis.inner;
  return ForEach(
      axis.outer * parts * inner, stream, SPARSED_LAMBDA(int64_t at) {
        const int64_t part = at / inner % parts;
        const In* line = in + at / inner / parts * length * inner + at % inner;
        double sum = 0;
        for (int64_t i = 0; i < kFanIn; ++i) {
          const int64_t k = kInterleave ? i * parts + part : part * kFanIn + i;
          if (k >= length) break;
          sum += static_cast<double>(line[k * inner]);
        }
        out[at] = FromDouble<Out>(sum);
      });
}

template <typename In, typename T>
absl::Status SumAxis(const In* in, const ReducedAxis& axis, T* result, Stream& stream) {
  if (axis.length <= kFanIn) return SumParts(in, axis, 1, result, stream);
  const ReducedAxis rest{axis.outer, CeilDiv(axis.length, kFanIn), axis.inner};
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray parts,
                           stream.Allocate(DType::kF64, rest.outer * rest.length * rest.inner));
  SPARSED_RETURN_IF_ERROR(SumParts(in, axis, rest.length, parts.data<double>(), stream));
  return SumAxis(parts.data<const double>(), rest, result, stream);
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
  return VisitValue(x.dtype(), [&]<typename T>(T) {
    const T* in = x.data<T>();
    T* out = result.data<T>();
    if (result.size() != 1) return SumAxis(in, axis, out, stream);
    if (reduction == Reduction::kEuclidean) return Euclidean(in, x.size(), out, stream);
    if (reduction == Reduction::kLargest) {
      return Fold(reduction, in, in, x.size(), Larger(), out, stream);
    }
    return Fold(reduction, in, y.data<const T>(), x.size(), Plus(), out, stream);
  });
}

}  // namespace sparsed::SPARSED_BACKEND
