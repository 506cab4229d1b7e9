// The two ends of the cycle: the scaling on the way in and out, and the coarsest level's inverse.
#include "kernels/primitives/rows.h"
#include "kernels/primitives/vector_pass.h"
#include "kernels/solvers/preconditioners/amg/kernels.h"
#include "kernels/sparse/pattern_view.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

struct CycleView {
  ColumnRange columns;
  double* states;  // Become the dot products.
  const double* scales;
  float* b;
};

template <typename T>
struct Enter : VectorPass<0> {
  SPARSED_HOST_DEVICE double Load(int64_t row, int column) const {
    return v.scales[row] * r[row * v.columns.width + column];
  }
  SPARSED_HOST_DEVICE Totals<0> Apply(int64_t row, int column, double, double scaled) const {
    v.b[row * v.columns.width + column] = static_cast<float>(scaled);
    return {};
  }

  CycleView v;
  const T* r;
};

template <typename T>
struct Leave : VectorPass<1> {
  static constexpr bool kBackward = true;
  struct Row {
    double scale;
    float b, x;
  };

  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    const int64_t at = row * v.columns.width + column;
    return {v.scales[row], v.b[at], x[at]};
  }
  SPARSED_HOST_DEVICE Totals<1> Apply(int64_t row, int column, double, const Row& own) const {
    z[row * v.columns.width + column] = static_cast<T>(own.scale * own.x);
    return {double{own.b} * own.x};
  }
  SPARSED_HOST_DEVICE void Finish(int, double& dot, const Totals<1>& sums) const { dot = sums[0]; }

  CycleView v;
  const float* x;
  T* z;
};

}  // namespace

// Goodnight's sweep operator, one pivot at a time, turns the matrix into minus its inverse.
absl::StatusOr<DeviceArray> InvertCoarsest(const amg::LevelMatrix& level, Stream& stream) {
  const PatternView a(level.a.pattern);
  const auto n = static_cast<int>(a.rows);
  SPARSED_ASSIGN_OR_RETURN(DeviceArray now, stream.Allocate(DType::kF64, int64_t{n} * n));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray next, stream.Allocate(DType::kF64, now.size()));
  const double* values = level.a.values.data<double>();
  const double* scales = level.scales.data<double>();
  double* dense = now.data<double>();
  const bool symmetric = level.symmetric;
  SPARSED_RETURN_IF_ERROR(ForEach(
      now.size(), stream, SPARSED_LAMBDA(int64_t at) {
        const int64_t i = symmetric ? Larger()(at / n, at % n) : at / n;
        const int64_t j = at / n + at % n - i;
        const PatternView::Place place = a.Find(i, j);
        dense[at] = place.found ? scales[i] * values[place.entry] * scales[j] : 0;
      }));
  const bool is_finest = level.is_finest;
  for (int k = 0; k < n; ++k) {
    const double* from = now.data<double>();
    double* to = next.data<double>();
    SPARSED_RETURN_IF_ERROR(ForEach(
        now.size(), stream, SPARSED_LAMBDA(int64_t at) {
          const int i = static_cast<int>(at) / n;
          const int j = static_cast<int>(at) % n;
          const double pivot = from[k * n + k];
          // The pivot is the energy of the vector that is one at k, and column k above that. Only
          // a small one can be rounding, which grows with the norm of that whole vector.
          double squared_norm = 0;
          for (int m = pivot < 0.1 ? 0 : k; m <= k; ++m) {
            const double element = (m == k ? 1 : from[k * n + m]) * (is_finest ? 1 : scales[m]);
            squared_norm += element * element;
          }
          const double size = symmetric ? pivot : std::fabs(pivot);
          const double inverse = size > amg::kNullEnergy * squared_norm ? 1 / pivot : 0;
          const double value = i == k && j == k ? -inverse
                               : i == k || j == k
                                   ? from[at] * inverse
                                   : from[at] - from[i * n + k] * from[k * n + j] * inverse;
          to[at] = k + 1 == n ? -value : value;
        }));
    std::swap(now, next);
  }
  return now;
}

absl::Status ApplyInverse(const DeviceArray& inverse, const DeviceArray& b, const DeviceArray& x,
                          int width, Stream& stream) {
  const auto n = static_cast<int>(b.size() / width);
  const double* matrix = inverse.data<double>();
  const float* from = b.data<float>();
  float* to = x.data<float>();
  return ReduceRows<double>(
      EqualRows{b.size(), n}, stream, EveryRow(),
      SPARSED_LAMBDA(int64_t at, int64_t entry)->double {
        const auto j = static_cast<int>(entry - at * n);
        return matrix[static_cast<int>(at) / width * n + j] *
               from[j * width + static_cast<int>(at) % width];
      },
      Plus(), SPARSED_LAMBDA(int64_t at, double sum) { to[at] = static_cast<float>(sum); });
}

absl::Status ScaleIn(const DeviceArray& scales, const DeviceArray& r, const DeviceArray& b,
                     int width, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray unused, stream.Allocate(DType::kF64, width));
  const CycleView v{
      {.width = width}, unused.data<double>(), scales.data<double>(), b.data<float>()};
  return VisitReal(r.dtype(), [&]<typename T>(T) {
    return RunPass(scales.size(), Enter<T>{{}, v, r.data<T>()}, nullptr, stream);
  });
}

absl::StatusOr<DeviceArray> ScaleOut(const DeviceArray& scales, const DeviceArray& b,
                                     const DeviceArray& x, const DeviceArray& z, int width,
                                     Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray dots, stream.Allocate(DType::kF64, width));
  const CycleView v{{.width = width}, dots.data<double>(), scales.data<double>(), b.data<float>()};
  SPARSED_RETURN_IF_ERROR(VisitReal(z.dtype(), [&]<typename T>(T) {
    return RunPass(scales.size(), Leave<T>{{}, v, x.data<float>(), z.data<T>()}, nullptr, stream);
  }));
  return dots;
}

}  // namespace sparsed::SPARSED_BACKEND
