// The values of the prolongator P of smoothed aggregation (Vanek, Mandel and Brezina, Computing
// 1996).
//
// With B the candidates, and B = T R on each aggregate, P is (I - w D^-1 A) T, cut to a given
// pattern. A neighbour whose aggregate is not in a row's pattern counts as part of the row's own
// aggregate. So whatever is cut, P R = (I - w D^-1 A) B: the near null space is still interpolated.
#include "kernels/primitives/rows.h"
#include "kernels/solvers/preconditioners/amg/kernels.h"
#include "kernels/sparse/pattern_view.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

// A candidate is left out of an aggregate on which the others span all but this share of its
// square.
constexpr double kDependent = 1e-12;

// Replaces a Gram matrix by its upper Cholesky factor.
SPARSED_HOST_DEVICE void FactorGram(double* gram, int order) {
  for (int i = 0; i < order; ++i) {
    double* row = gram + i * order;
    const double square = row[i];
    for (int j = 0; j < i; ++j) row[j] = 0;
    for (int k = 0; k < i; ++k) {
      for (int j = i; j < order; ++j) row[j] -= gram[k * order + i] * gram[k * order + j];
    }
    const double factor = row[i] > kDependent * square ? 1 / sqrt(row[i]) : 0;
    for (int j = i; j < order; ++j) row[j] *= factor;
  }
}

}  // namespace

absl::StatusOr<DeviceArray> FactorCandidates(const amg::LevelMatrix& level,
                                             const amg::Aggregates& aggregates,
                                             const GhostExchange& coarse_halo,
                                             const CsrPattern& restrictor, Stream& stream) {
  const PatternView r(restrictor);
  const int width = level.width;
  const int node_size = level.node_size;
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(DType::kF64, r.rows * width));
  SPARSED_RETURN_IF_ERROR(stream.Zero(result.data(), result.bytes()));
  double* factors = result.data<double>();
  const double* candidates = level.candidates.data<double>();
  const int32_t* aggregate_of = aggregates.of_node.data<int32_t>();
  // T is orthonormal under the diagonal of the finest matrix. A coarse diagonal entry is then a
  // Rayleigh quotient of the scaled finest matrix, which tells the null space from the rest.
  const double* scales = level.is_finest ? level.scales.data<double>() : nullptr;
  for (int column = 0; column < width; ++column) {
    SPARSED_RETURN_IF_ERROR(ReduceRows<double>(
        r, stream,
        SPARSED_LAMBDA(int64_t coarse)->bool { return static_cast<int>(coarse) % width <= column; },
        SPARSED_LAMBDA(int64_t coarse, int64_t entry)->double {
          const int32_t row = r.indices[entry];
          if (aggregate_of[row / node_size] != static_cast<int>(coarse) / width) return 0;
          const double* own = candidates + int64_t{row} * width;
          const double product = own[static_cast<int>(coarse) % width] * own[column];
          return scales == nullptr || product == 0 ? product
                                                   : product / (scales[row] * scales[row]);
        },
        Plus(),
        SPARSED_LAMBDA(int64_t coarse, double sum) { factors[coarse * width + column] = sum; }));
  }
  SPARSED_RETURN_IF_ERROR(coarse_halo.Accumulate(result, stream));
  SPARSED_RETURN_IF_ERROR(coarse_halo.Update(result, stream));
  SPARSED_RETURN_IF_ERROR(ForEach(
      aggregates.count, stream,
      SPARSED_LAMBDA(int64_t i) { FactorGram(factors + i * width * width, width); }));
  return result;
}

absl::StatusOr<DeviceArray> SmoothProlongator(const amg::LevelMatrix& level,
                                              const amg::Aggregates& aggregates,
                                              const DeviceArray& factors, const CsrPattern& pattern,
                                              double weight, Stream& stream) {
  const PatternView a(level.a.pattern);
  const PatternView p(pattern);
  const int width = level.width;
  const int node_size = level.node_size;
  SPARSED_ASSIGN_OR_RETURN(DeviceArray result, stream.Allocate(DType::kF64, p.entries()));
  double* values = result.data<double>();
  const double* entries = level.a.values.data<double>();
  const double* scales = level.scales.data<double>();
  const double* candidates = level.candidates.data<double>();
  const double* triangles = factors.data<double>();
  const int32_t* aggregate_of = aggregates.of_node.data<int32_t>();

  // For one row and one candidate, the part of (I - w D^-1 A) B that comes from each aggregate.
  SPARSED_RETURN_IF_ERROR(ForEach(
      a.rows * width, stream, SPARSED_LAMBDA(int64_t at) {
        const auto row = static_cast<int32_t>(width == 1 ? at : at / width);
        const auto column = static_cast<int>(at - int64_t{row} * width);
        const int64_t first = p.Offset(row);
        const int count = static_cast<int>(p.Offset(row + 1) - first) / width;
        if (count == 0) return;
        int32_t sources[amg::kMaxSources];
        double sums[amg::kMaxSources] = {};
        SPARSED_UNROLL
        for (int i = 0; i < amg::kMaxSources; ++i) {
          sources[i] = i < count ? p.indices[first + i * width] / width : INT32_MAX;
        }
        double rest = 0;
        const int64_t begin = a.Offset(row);
        const int64_t end = a.Offset(row + 1);
        const bool smooths = end - begin <= int64_t{amg::kMaxSmoothedLength} * node_size;
        for (int64_t entry = begin; smooths && entry < end; ++entry) {
          const int32_t other = a.indices[entry];
          const int32_t aggregate = aggregate_of[node_size == 1 ? other : other / node_size];
          const double term = entries[entry] * candidates[int64_t{other} * width + column];
          bool placed = aggregate < 0;
          SPARSED_UNROLL
          for (int i = 0; i < amg::kMaxSources; ++i) {
            if (sources[i] == aggregate) sums[i] += term;
            placed |= sources[i] == aggregate;
          }
          if (!placed) rest += term;
        }
        const int32_t own = aggregate_of[row / node_size];
        const double step = -weight * scales[row] * scales[row];
        SPARSED_UNROLL
        for (int i = 0; i < amg::kMaxSources; ++i) {
          if (i >= count) continue;
          const double sum =
              sources[i] == own ? candidates[at] + step * (sums[i] + rest) : step * sums[i];
          values[first + i * width + column] = sum;
        }
      }));

  // Each such part, times the inverse of its aggregate's R.
  SPARSED_RETURN_IF_ERROR(ForEach(
      p.entries() / width, stream, SPARSED_LAMBDA(int64_t part) {
        double* x = values + part * width;
        const double* r = triangles + int64_t{p.indices[part * width]} * width;
        for (int j = 0; j < width; ++j) {
          double sum = x[j];
          for (int i = 0; i < j; ++i) sum -= x[i] * r[i * width + j];
          x[j] = r[j * width + j] == 0 ? 0 : sum / r[j * width + j];
        }
      }));
  return result;
}

absl::StatusOr<amg::TransferValues> ScaleTransfer(const Csr& r, const DeviceArray& p_transposed,
                                                  const EntryMap& map,
                                                  const DeviceArray& fine_scales,
                                                  const DeviceArray& coarse_scales,
                                                  Stream& stream) {
  const PatternView pattern(r.pattern);
  amg::TransferValues result;
  SPARSED_ASSIGN_OR_RETURN(result.prolongator, stream.Allocate(DType::kF32, pattern.entries()));
  SPARSED_ASSIGN_OR_RETURN(result.restrictor, stream.Allocate(DType::kF32, pattern.entries()));
  float* prolongator = result.prolongator.data<float>();
  float* restrictor = result.restrictor.data<float>();
  const bool moves = !map.identity();
  const OffsetsView order(map.order);
  const double* r_values = r.values.data<double>();
  const double* p_values = p_transposed.data<double>();
  const double* fine = fine_scales.data<double>();
  const double* coarse = coarse_scales.data<double>();
  SPARSED_RETURN_IF_ERROR(ForEachEntry(
      pattern, stream, SPARSED_LAMBDA(int64_t row, int64_t entry) {
        const double scale = fine[pattern.indices[entry]];
        const auto scaled = [&](double value) {
          return static_cast<float>(scale == 0 ? 0 : value / scale * coarse[row]);
        };
        const float value = scaled(r_values[entry]);
        prolongator[moves ? order[entry] : entry] =
            p_values == r_values ? value : scaled(p_values[entry]);
        restrictor[entry] = value;
      }));
  return result;
}

}  // namespace sparsed::SPARSED_BACKEND
