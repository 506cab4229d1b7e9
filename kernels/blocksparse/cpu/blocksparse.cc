// Every sum is in f32 and runs from left to right.
#include "kernels/blocksparse/cpu/blocksparse.h"

#include <algorithm>
#include <array>

#include "kernels/core/parallel.h"
#include "kernels/core/status.h"

namespace sparsed::cpu {
namespace {

// Multiply-adds below which a second thread costs more than it saves.
constexpr int64_t kGrain = 1 << 16;

// This many sums grow side by side. It is also the largest block size.
constexpr int64_t kStrip = 128;
using Strip = std::array<float, kStrip>;

// An f32 copy of a matrix with `columns` columns, or of its transpose.
absl::StatusOr<DeviceArray> Widen(const DeviceArray& matrix, int64_t columns, bool transpose,
                                  Stream& stream) {
  if (matrix.empty() || (matrix.dtype() == DType::kF32 && !transpose)) return matrix;
  SPARSED_ASSIGN_OR_RETURN(DeviceArray wide, stream.Allocate(DType::kF32, matrix.size()));
  const int64_t rows = matrix.size() / columns;
  VisitBlockType(matrix.dtype(), [&]<typename T>(T) {
    ParallelForEach(matrix.size(), [&](int64_t at) {
      const int64_t from = transpose ? at % rows * columns + at / rows : at;
      wide.data<float>()[at] = static_cast<float>(static_cast<double>(matrix.data<T>()[from]));
    });
  });
  return wide;
}

void Store(const DeviceArray& array, int64_t at, float value) {
  VisitBlockType(array.dtype(),
                 [&]<typename T>(T) { array.data<T>()[at] = static_cast<T>(value); });
}

// Groups of a fixed length become vector instructions at -O2.
void AddMultiple(float factor, const float* __restrict values, int64_t count,
                 float* __restrict sums) {
  constexpr int kGroup = 8;
  int64_t done = 0;
  for (; done + kGroup <= count; done += kGroup) {
    for (int i = 0; i < kGroup; ++i) sums[done + i] += factor * values[done + i];
  }
  for (; done < count; ++done) sums[done] += factor * values[done];
}

class CpuPlan final : public BlockSparsePlan {
 public:
  CpuPlan(const BsrPattern& pattern, Assembly transposed)
      : BlockSparsePlan(pattern), forward_{pattern.blocks}, transposed_(std::move(transposed)) {}

  const char* BsmmAlgorithm(const BsmmOperands&) const override { return "cpu-bsr"; }
  const char* SddmmAlgorithm(const SddmmOperands&) const override { return "cpu-bsr"; }
  int64_t bytes() const override { return transposed_.pattern.bytes() + transposed_.map.bytes(); }

 private:
  // One output's sums for `count` samples. `x` starts at the first, and has features in rows.
  Strip SumOutput(const BsmmOperands& operands, const float* weights, const float* x,
                  int64_t output, int64_t count) const {
    const bool transpose = operands.transpose;
    const auto& [blocks, map] = transpose ? transposed_ : forward_;
    const int64_t size = pattern().block_size;
    const int64_t inputs = transpose ? pattern().rows : pattern().columns;
    const int32_t* offsets = blocks.offsets.data<int32_t>() + output / size;
    Strip sums{};
    for (int64_t at = offsets[0]; at < offsets[1]; ++at) {
      const int64_t block = map.identity() ? at : map.order.data<int32_t>()[at];
      const float* line = weights + block * size * size + output % size * (transpose ? 1 : size);
      const int64_t first_input = blocks.indices.data<int32_t>()[at] * size;
      for (int64_t k = 0; k < std::min(size, inputs - first_input); ++k) {
        AddMultiple(line[transpose ? k * size : k], x + (first_input + k) * operands.samples, count,
                    sums.data());
      }
    }
    return sums;
  }

  absl::Status RunBsmm(const BsmmOperands& operands, Stream& stream) const override {
    const int64_t samples = operands.samples;
    const int64_t outputs = operands.result.size() / samples;
    const bool rows = operands.features == FeatureAxis::kRows;
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray weights, Widen(operands.values, 1, false, stream));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray bias, Widen(operands.bias, 1, false, stream));
    SPARSED_ASSIGN_OR_RETURN(
        const DeviceArray x,
        Widen(operands.x, rows ? samples : operands.x.size() / samples, !rows, stream));
    const int64_t work = std::min(samples, kStrip) * (weights.size() / outputs + 1);
    const auto run = [&](int64_t begin, int64_t end) {
      for (int64_t item = begin; item < end; ++item) {
        const int64_t output = item % outputs;
        const int64_t first = item / outputs * kStrip;
        const int64_t count = std::min(kStrip, samples - first);
        const Strip sums = SumOutput(operands, weights.data<float>(),
                                     x.empty() ? nullptr : x.data<float>() + first, output, count);
        for (int64_t i = 0; i < count; ++i) {
          const int64_t at = rows ? output * samples + first + i : (first + i) * outputs + output;
          const float sum = bias.empty() ? sums[i] : sums[i] + bias.data<float>()[output];
          if (!operands.pre_activation.empty()) Store(operands.pre_activation, at, sum);
          Store(operands.result, at, Activate(operands.activation, sum));
        }
      }
    };
    return InterruptibleFor(outputs * CeilDiv(samples, kStrip), CeilDiv(kGrain, work), run);
  }

  absl::Status RunSddmm(const SddmmOperands& operands, Stream& stream) const override {
    const BsrPattern& w = pattern();
    const int64_t size = w.block_size;
    const int64_t samples = operands.samples;
    const bool rows = operands.features == FeatureAxis::kRows;
    // A row of the result walks along a row of dy, and takes neighbouring features of x.
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray dy,
                             Widen(operands.dy, rows ? samples : w.rows, !rows, stream));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray x,
                             Widen(operands.x, rows ? samples : w.columns, rows, stream));
    const auto run = [&](int64_t begin, int64_t end) {
      for (int64_t line = begin; line < end; ++line) {
        const int64_t block = line / size;
        const int64_t row =
            RowOf(w.blocks.offsets.data<int32_t>(), w.blocks.rows, block) * size + line % size;
        const int64_t column = w.blocks.indices.data<int32_t>()[block] * size;
        Strip sums{};
        for (int64_t sample = 0; row < w.rows && sample < samples; ++sample) {
          AddMultiple(dy.data<float>()[row * samples + sample],
                      x.data<float>() + sample * w.columns + column,
                      std::min(size, w.columns - column), sums.data());
        }
        for (int64_t i = 0; i < size; ++i) Store(operands.result, line * size + i, sums[i]);
      }
    };
    return InterruptibleFor(w.block_count() * size, CeilDiv(kGrain, size * samples), run);
  }

  const Assembly forward_;
  const Assembly transposed_;
};

}  // namespace

std::unique_ptr<BlockSparsePlan> PlanBlockSparse(const BsrPattern& pattern,
                                                 const Assembly& transposed) {
  return std::make_unique<CpuPlan>(pattern, transposed);
}

}  // namespace sparsed::cpu
