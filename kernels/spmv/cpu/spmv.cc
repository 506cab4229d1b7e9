#include "kernels/spmv/cpu/spmv.h"

#include <algorithm>
#include <vector>

#include "kernels/core/host_device.h"
#include "kernels/core/parallel.h"
#include "kernels/core/status.h"

namespace sparsed::cpu {
namespace {

// A row is summed in pieces of this many entries, each from left to right, and then the pieces are
// summed in order. Threads can so share a huge row without changing its bits.
constexpr int64_t kPieceEntries = 1 << 14;

// Entries plus rows below which a second thread costs more than it saves.
constexpr int64_t kGrain = 1 << 15;

template <typename Term>
auto SumPiece(int64_t begin, int64_t end, Term term) {
  decltype(term(0)) sum = 0;
  for (int64_t entry = begin; entry < end; ++entry) sum += term(entry);
  return sum;
}

template <typename Term>
auto SumRow(int64_t begin, int64_t end, Term term) {
  if (end - begin <= kPieceEntries) return SumPiece(begin, end, term);
  std::vector<decltype(term(0))> sums(CeilDiv(end - begin, kPieceEntries));
  ParallelFor(std::ssize(sums), 1, [&](int64_t first, int64_t last) {
    for (int64_t piece = first; piece < last; ++piece) {
      const int64_t start = begin + piece * kPieceEntries;
      sums[piece] = SumPiece(start, std::min(start + kPieceEntries, end), term);
    }
  });
  return SumPiece(0, std::ssize(sums), [&](int64_t piece) { return sums[piece]; });
}

template <typename T, typename Value, typename Offset>
void MultiplyRows(const CsrPattern& a, const SpmvOperands& operands, int64_t first, int64_t last) {
  const Offset* offsets = a.offsets.data<Offset>();
  const int32_t* indices = a.indices.data<int32_t>();
  const Value* values = operands.values.data<Value>();
  const T* x = operands.x.data<T>();
  const T* y = operands.y.data<T>();
  T* result = operands.result.data<T>();
  const T alpha = operands.alpha;
  const T beta = operands.beta;
  const T gamma = operands.gamma;
  const int64_t width = operands.width;
  for (int64_t row = first; row < last; ++row) {
    for (int64_t column = 0; column < width; ++column) {
      const T sum = SumRow(offsets[row], offsets[row + 1], [=](int64_t entry) {
        return values[entry] * x[indices[entry] * width + column];
      });
      const int64_t at = row * width + column;
      const T value = beta == 0 ? alpha * sum : alpha * sum + beta * y[at];
      result[at] = gamma == 0 ? value : value + gamma * x[at];
    }
  }
}

// The products share a width. All of them use a block of A while it is in the cache.
template <typename T, typename Value, typename Offset>
absl::Status MultiplyBlocks(const CsrPattern& a, std::span<const SpmvOperands> products) {
  // Threads divide entries plus rows, so that neither long nor empty rows pile up on one of them.
  const Offset* offsets = a.offsets.data<Offset>();
  const auto first_row_from = [&](int64_t work) {
    return PartitionPoint(a.rows, [&](int64_t row) { return offsets[row] + row < work; });
  };
  const int64_t grain = CeilDiv(kGrain, products[0].width * std::ssize(products));
  return InterruptibleFor(a.entries() + a.rows, grain, [&](int64_t begin, int64_t end) {
    for (int64_t first = first_row_from(begin); begin < end; begin += kPieceEntries) {
      const int64_t last = first_row_from(std::min(begin + kPieceEntries, end));
      for (const SpmvOperands& product : products)
        MultiplyRows<T, Value, Offset>(a, product, first, last);
      first = last;
    }
  });
}

class RowPlan final : public SpmvPlan {
 public:
  explicit RowPlan(CsrPattern pattern) : pattern_(std::move(pattern)) {}

  absl::Status Multiply(const SpmvOperands& operands, Stream& stream) const override {
    return MultiplyTogether({&operands, 1}, stream);
  }

  absl::Status MultiplyTogether(std::span<const SpmvOperands> products, Stream&) const override {
    if (products.empty() || products[0].result.empty()) return absl::OkStatus();
    return VisitPrecisions(
        products[0].x, products[0].values, [&]<typename T, typename Value>(T, Value) {
          return VisitIndex(pattern_.offsets.dtype(), [&]<typename Offset>(Offset) {
            return MultiplyBlocks<T, Value, Offset>(pattern_, products);
          });
        });
  }

  bool benefits_from_coalescing() const override { return true; }

  absl::StatusOr<DeviceArray> MultiplyAndDot(const DeviceArray& values, const DeviceArray& x,
                                             const DeviceArray& result,
                                             Stream& stream) const override {
    SPARSED_RETURN_IF_ERROR(Multiply({values, x, result, result}, stream));
    SPARSED_ASSIGN_OR_RETURN(DeviceArray dots,
                             stream.Allocate(DType::kF64, CeilDiv(x.size(), kPieceEntries)));
    VisitReal(x.dtype(), [&]<typename T>(T) {
      const auto term = [&](int64_t i) { return double{x.data<T>()[i]} * result.data<T>()[i]; };
      ParallelFor(dots.size(), kGrain / kPieceEntries, [&](int64_t first, int64_t last) {
        for (int64_t piece = first; piece < last; ++piece) {
          const int64_t start = piece * kPieceEntries;
          dots.data<double>()[piece] =
              SumPiece(start, std::min(start + kPieceEntries, x.size()), term);
        }
      });
    });
    return dots;
  }

  int64_t bytes() const override { return 0; }
  const char* name() const override { return "cpu-csr"; }
  SpmvLayout layout() const override { return {"csr", pattern_.bytes()}; }

 private:
  const CsrPattern pattern_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<SpmvPlan>> PlanSpmv(const CsrPattern& pattern, Stream&,
                                                   const SpmvPlanOptions&) {
  return std::make_unique<RowPlan>(pattern);
}

}  // namespace sparsed::cpu
