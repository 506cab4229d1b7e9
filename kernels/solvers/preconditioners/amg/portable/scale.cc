// Scales a level's matrix to a unit diagonal, and finds out about its spectrum.
#include "kernels/primitives/rows.h"
#include "kernels/primitives/vector_pass.h"
#include "kernels/solvers/hash.h"
#include "kernels/solvers/preconditioners/amg/kernels.h"
#include "kernels/sparse/pattern_view.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

struct RowSums {
  SPARSED_HOST_DEVICE RowSums operator+(const RowSums& other) const {
    return {absolute + other.absolute, scaled + other.scaled, plain + other.plain};
  }

  float absolute = 0;  // Of the scaled entries, as is the next.
  float scaled = 0;
  double plain = 0;
};

// Lanczos' vectors are not normalised, which saves a pass: the state has their norms.
struct LanczosView {
  ColumnRange columns;
  amg::Tridiagonal* states;
  int step;
  float* previous;  // Becomes the next.
  const float* current;
  const float* product;
};

struct Start : VectorPass<1> {
  SPARSED_HOST_DEVICE float Load(int64_t row, int) const {
    return static_cast<float>(Hash31(first_row + row, 0)) * 0x1p-30F - 1;
  }
  SPARSED_HOST_DEVICE Totals<1> Apply(int64_t row, int, const amg::Tridiagonal&, float x) const {
    v.previous[row] = x;
    return {double{x} * x};
  }
  SPARSED_HOST_DEVICE void Finish(int, amg::Tridiagonal& state, const Totals<1>& sums) const {
    state.steps = 0;
    state.norms[0] = sqrt(sums[0]);
  }

  LanczosView v;
  int64_t first_row;
};

struct Project : VectorPass<1> {
  SPARSED_HOST_DEVICE double Load(int64_t row, int) const { return terms[row]; }
  SPARSED_HOST_DEVICE Totals<1> Apply(int64_t, int, const amg::Tridiagonal&, double term) const {
    return {term};
  }
  SPARSED_HOST_DEVICE void Finish(int, amg::Tridiagonal& state, const Totals<1>& sums) const {
    // What is left of a vector in an invariant subspace is rounding.
    const double norm = state.norms[v.step];
    if (state.steps == v.step && norm > 1e-4) ++state.steps;
    state.diagonal[v.step] = sums[0] / (norm * norm);
  }

  LanczosView v;
  const double* terms;
};

struct Orthogonalise : VectorPass<1> {
  SPARSED_HOST_DEVICE float Load(int64_t row, int) const {
    const amg::Tridiagonal& state = *v.states;
    const auto norm = static_cast<float>(state.norms[v.step]);
    const float rest =
        (v.product[row] - static_cast<float>(state.diagonal[v.step]) * v.current[row]) / norm;
    if (v.step == 0) return rest;
    return rest - norm / static_cast<float>(state.norms[v.step - 1]) * v.previous[row];
  }
  SPARSED_HOST_DEVICE Totals<1> Apply(int64_t row, int, const amg::Tridiagonal&, float x) const {
    v.previous[row] = x;
    return {double{x} * x};
  }
  SPARSED_HOST_DEVICE void Finish(int, amg::Tridiagonal& state, const Totals<1>& sums) const {
    state.norms[v.step + 1] = sqrt(sums[0]);
  }

  LanczosView v;
};

template <typename Term>
absl::Status StoreMean(int64_t count, double* mean, Stream& stream, Term term) {
  return FoldAll(count, stream, term, Plus(), SPARSED_LAMBDA(double sum) { *mean = sum / count; });
}

}  // namespace

absl::StatusOr<amg::RowBounds> ScaleLevel(amg::LevelMatrix& level, const GhostExchange& halo,
                                          Stream& stream) {
  const PatternView a(level.a.pattern);
  const int64_t rows = a.rows;
  SPARSED_ASSIGN_OR_RETURN(level.scales, stream.Allocate(DType::kF64, level.a.pattern.columns));
  SPARSED_ASSIGN_OR_RETURN(level.scaled, stream.Allocate(DType::kF32, a.entries()));
  const double* values = level.a.values.data<double>();
  double* scales = level.scales.data<double>();
  float* scaled = level.scaled.data<float>();
  const double min_diagonal = level.is_finest ? 0 : amg::kNullEnergy;
  SPARSED_RETURN_IF_ERROR(ForEach(
      rows, stream, SPARSED_LAMBDA(int64_t row) {
        const PatternView::Place place = a.Find(row, row);
        const double diagonal = place.found ? values[place.entry] : 0;
        scales[row] = diagonal > min_diagonal ? 1 / sqrt(diagonal) : 0;
      }));
  SPARSED_RETURN_IF_ERROR(halo.Update(level.scales, stream));

  SPARSED_ASSIGN_OR_RETURN(const DeviceArray by_row, stream.Allocate(DType::kF32, 3 * rows));
  float* sums = by_row.data<float>();
  SPARSED_RETURN_IF_ERROR(ReduceRows<RowSums>(
      a, stream, EveryRow(),
      SPARSED_LAMBDA(int64_t row, int64_t entry)->RowSums {
        const double value = values[entry];
        const auto rounded = static_cast<float>(scales[row] * value * scales[a.indices[entry]]);
        scaled[entry] = rounded;
        return {fabsf(rounded), rounded, value};
      },
      Plus(),
      SPARSED_LAMBDA(int64_t row, const RowSums& total) {
        sums[row] = total.absolute;
        sums[rows + row] = fmin(fabs(total.plain * scales[row] * scales[row]), 1.0);
        sums[2 * rows + row] = fminf(fabsf(total.scaled), 1);
      }));

  amg::RowBounds bounds{};
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory, stream.AllocateScratch(sizeof(bounds)));
  auto* found = memory.data<amg::RowBounds>();
  SPARSED_RETURN_IF_ERROR(FoldAll(
      rows, stream, SPARSED_LAMBDA(int64_t row)->double { return sums[row]; }, Larger(),
      SPARSED_LAMBDA(double largest) { found->gershgorin = largest; }));
  SPARSED_RETURN_IF_ERROR(StoreMean(
      rows, &found->constant_defect, stream,
      SPARSED_LAMBDA(int64_t row)->double { return sums[rows + row]; }));
  SPARSED_RETURN_IF_ERROR(StoreMean(
      rows, &found->scaled_defect, stream,
      SPARSED_LAMBDA(int64_t row)->double { return sums[2 * rows + row]; }));
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&bounds, found, sizeof(bounds)));
  return bounds;
}

absl::StatusOr<amg::Tridiagonal> RunLanczos(const amg::LevelMatrix& level, Communicator* ranks,
                                            Stream& stream) {
  const int64_t rows = level.rows();
  amg::Tridiagonal result{};
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray state, stream.AllocateScratch(sizeof(result)));
  SPARSED_RETURN_IF_ERROR(stream.Zero(state.data(), state.bytes()));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray previous, stream.Allocate(DType::kF32, rows));
  SPARSED_ASSIGN_OR_RETURN(DeviceArray current, stream.Allocate(DType::kF32, rows));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray product, stream.Allocate(DType::kF32, rows));
  const auto view = [&](int step) {
    return LanczosView{{},
                       state.data<amg::Tridiagonal>(),
                       step,
                       previous.data<float>(),
                       current.data<float>(),
                       product.data<float>()};
  };
  SPARSED_RETURN_IF_ERROR(
      RunPass(rows, Start{{}, view(0), level.shard.first_row()}, ranks, stream));
  for (int step = 0; step < amg::kLanczosSteps; ++step) {
    std::swap(previous, current);
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray terms,
                             level.plan->MultiplyAndDot(level.scaled, current, product, stream));
    SPARSED_RETURN_IF_ERROR(
        RunPass(terms.size(), Project{{}, view(step), terms.data<double>()}, ranks, stream));
    if (step + 1 == amg::kLanczosSteps) break;
    SPARSED_RETURN_IF_ERROR(RunPass(rows, Orthogonalise{{}, view(step)}, ranks, stream));
  }
  SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&result, state.data(), sizeof(result)));
  return result;
}

}  // namespace sparsed::SPARSED_BACKEND
