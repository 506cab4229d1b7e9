#include "kernels/batched/cpu/cholesky.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>
#include <vector>

#include "kernels/core/parallel.h"
#include "kernels/core/status.h"
#include "kernels/runtime/cpu/interrupt_meter.h"

namespace sparsed::cpu {
namespace {

// Multiply-adds below which a second thread costs more than it saves.
constexpr int64_t kGrain = 1 << 16;

// Works on one matrix after another, in a packed lower triangle of its own. After an interruption
// its loops end early, and leave numbers that mean nothing.
template <typename T>
class Factorizer {
 public:
  explicit Factorizer(const TriangleLayout& layout)
      : layout_(layout),
        order_(layout.order),
        triangle_(order_ * (order_ + 1) / 2),
        sums_(order_) {}

  // Computes L row by row, and returns LAPACK's info.
  int32_t Factor(const T* a) {
    for (int64_t i = 0; i < order_ && GoesOn(order_); ++i) {
      T* row = Row(i);
      for (int64_t j = 0; j <= i; ++j) {
        const T* earlier = Row(j);
        T rest = a[layout_.At(i, j)];
        for (int64_t k = 0; k < j; ++k) rest -= row[k] * earlier[k];
        if (j == i && !IsGoodPivot(rest)) return static_cast<int32_t>(i + 1);
        row[j] = j == i ? std::sqrt(rest) : rest / earlier[j];
      }
    }
    return 0;
  }

  // Takes L as it is given, and returns LAPACK's info.
  int32_t Load(const T* factor) {
    for (int64_t i = 0; i < order_; ++i) {
      T* row = Row(i);
      for (int64_t j = 0; j <= i; ++j) row[j] = factor[layout_.At(i, j)];
      const bool finite = std::all_of(row, row + i, [](T entry) { return std::isfinite(entry); });
      if (!finite || !IsGoodDiagonal(row[i])) return static_cast<int32_t>(i + 1);
    }
    return 0;
  }

  T LogDeterminant() {
    double sum = 0;
    for (int64_t i = 0; i < order_; ++i) sum += std::log(double{Row(i)[i]});
    return static_cast<T>(2 * sum);
  }

  // Replaces L by the lower triangle of L^-T * L^-1.
  void Invert() {
    // Row i of L^-1 is a combination of the rows above it, which are inverted already.
    for (int64_t i = 0; i < order_ && GoesOn(order_); ++i) {
      T* row = Row(i);
      std::fill_n(sums_.begin(), i, T{0});
      for (int64_t k = 0; k < i; ++k) AddMultiple(-row[k], Row(k), k + 1, sums_.data());
      sums_[i] = 1;
      const T diagonal = row[i];
      for (int64_t j = 0; j <= i; ++j) row[j] = sums_[j] / diagonal;
    }
    // Row i of the product needs only the rows of L^-1 from i on.
    for (int64_t i = 0; i < order_ && GoesOn(order_); ++i) {
      std::fill_n(sums_.begin(), i + 1, T{0});
      for (int64_t k = i; k < order_; ++k) AddMultiple(Row(k)[i], Row(k), i + 1, sums_.data());
      std::copy_n(sums_.begin(), i + 1, Row(i));
    }
  }

  // Replaces the row-major `x` by A^-1 * x.
  void Solve(T* x, int64_t width) {
    const auto divide = [&](int64_t i) {
      for (int64_t column = 0; column < width; ++column) x[i * width + column] /= Row(i)[i];
    };
    for (int64_t i = 0; i < order_ && GoesOn(width); ++i) {
      for (int64_t k = 0; k < i; ++k) AddMultiple(-Row(i)[k], x + k * width, width, x + i * width);
      divide(i);
    }
    for (int64_t i = order_ - 1; i >= 0 && GoesOn(width); --i) {
      divide(i);
      for (int64_t k = 0; k < i; ++k) AddMultiple(-Row(i)[k], x + i * width, width, x + k * width);
    }
  }

  // The other triangle of a full result is the mirror image if `symmetric`, and otherwise zero.
  void Store(T* result, bool symmetric) {
    for (int64_t i = 0; i < order_; ++i) {
      for (int64_t j = 0; j <= i; ++j) {
        if (!layout_.packed) {
          result[i * order_ + j] = result[j * order_ + i] = symmetric ? Row(i)[j] : 0;
        }
        result[layout_.At(i, j)] = Row(i)[j];
      }
    }
  }

 private:
  static void AddMultiple(T multiple, const T* from, int64_t count, T* to) {
    for (int64_t i = 0; i < count; ++i) to[i] += multiple * from[i];
  }

  // Before a step that takes up to `width` multiply-adds for each row of the matrix.
  bool GoesOn(int64_t width) { return !meter_.Interrupted(order_ * width); }

  T* Row(int64_t i) { return triangle_.data() + i * (i + 1) / 2; }

  const TriangleLayout layout_;
  const int64_t order_;
  std::vector<T> triangle_;
  std::vector<T> sums_;
  InterruptMeter meter_;
};

template <typename T>
void RunRange(const CholeskyOperands& operands, int64_t begin, int64_t end) {
  constexpr T kNan = std::numeric_limits<T>::quiet_NaN();
  const int64_t size = operands.result_size();
  Factorizer<T> factorizer(operands.layout);
  for (int64_t index = begin; index < end; ++index) {
    const T* a = operands.a.data<T>() + index * operands.layout.size();
    const int32_t info = operands.factored ? factorizer.Load(a) : factorizer.Factor(a);
    operands.info.data<int32_t>()[index] = info;
    if (!operands.log_determinant.empty()) {
      operands.log_determinant.data<T>()[index] = info == 0 ? factorizer.LogDeterminant() : kNan;
    }
    T* result = operands.result.data<T>() + index * size;
    if (info != 0) {
      std::fill_n(result, size, kNan);
    } else if (operands.job == CholeskyJob::kSolve) {
      std::copy_n(operands.b.data<T>() + index * size, size, result);
      factorizer.Solve(result, operands.width);
    } else {
      const bool invert = operands.job == CholeskyJob::kInverse;
      if (invert) factorizer.Invert();
      factorizer.Store(result, invert);
    }
  }
}

}  // namespace

absl::Status Cholesky(const CholeskyOperands& operands, Stream& stream) {
  // Each thread holds one triangle. Up to this order that is too small to count against the budget.
  constexpr int64_t kLargestUncounted = 128;
  const int64_t order = operands.layout.order;
  const int64_t counted =
      order > kLargestUncounted ? std::min<int64_t>(operands.count, CoreCount()) : 0;
  const int64_t scratch = counted * (order * (order + 1) / 2) * SizeOf(operands.a.dtype());
  SPARSED_RETURN_IF_ERROR(stream.device().budget().Reserve(scratch));
  const int64_t values = operands.layout.size() + operands.result_size();
  const int64_t grain = CeilDiv(CeilDiv(kGrain, values), operands.layout.order);
  absl::Status status = InterruptibleFor(operands.count, grain, [&](int64_t begin, int64_t end) {
    VisitReal(operands.a.dtype(), [&]<typename T>(T) { RunRange<T>(operands, begin, end); });
  });
  stream.device().budget().Release(scratch);
  return status;
}

absl::StatusOr<CholeskyFailures> CountFailures(const DeviceArray& info, Stream&) {
  const std::span<const int32_t> all(info.data<int32_t>(), info.size());
  const auto failed = [](int32_t status) { return status != 0; };
  const int64_t count = std::ranges::count_if(all, failed);
  return CholeskyFailures{count, count == 0 ? -1 : std::ranges::find_if(all, failed) - all.begin()};
}

}  // namespace sparsed::cpu
