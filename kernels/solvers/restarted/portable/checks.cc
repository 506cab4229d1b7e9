// The passes between the cycles of a restarted method.
#include "kernels/primitives/vector_pass.h"
#include "kernels/solvers/restarted/kernels.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

template <typename T>
using View = CycleView<T, CycleStates>;

template <typename T>
View<T> ViewOf(const CycleGroup& group) {
  return {group, {group.states.data(), group.state_bytes}};
}

template <int kSums>
struct CheckPass : VectorPass<kSums> {
  SPARSED_HOST_DEVICE bool Takes(const CycleState& state) const {
    return state.phase == CyclePhase::kCheck;
  }
};

template <typename T>
struct SetTarget : VectorPass<9> {
  SPARSED_HOST_DEVICE Totals<2> Load(int64_t row, int column) const {
    return {b[v.InAll(row, column)], v.Weight(row)};
  }
  SPARSED_HOST_DEVICE Totals<9> Apply(int64_t, int, const CycleState&, Totals<2> loaded) const {
    const auto [element, weight] = loaded;
    return SquaresOf(element, element * weight, weight == 0 ? element : 0);
  }
  SPARSED_HOST_DEVICE void Finish(int, CycleState& state, const Totals<9>& squares) const {
    state = first;
    state.SetTarget(options, NormOf(squares, 0), NormOf(squares, 1), NormOf(squares, 2));
  }

  View<T> v;
  const T* b;
  SolverOptions options;
  CycleState first;
};

// Where b is zero, so is x: no other guess could meet a relative tolerance.
template <typename T>
struct StartAtGuess : VectorPass<0> {
  SPARSED_HOST_DEVICE T Load(int64_t row, int column) const {
    return guess == nullptr ? 0 : guess[v.InAll(row, column)];
  }
  SPARSED_HOST_DEVICE Totals<0> Apply(int64_t row, int column, const CycleState& state, T x) const {
    best[v.At(row, column)] = v.x[v.InAll(row, column)] = state.b_norm == 0 ? 0 : x;
    return {};
  }

  View<T> v;
  const T* guess;
  T* best;
};

template <typename T>
struct AddToX : CheckPass<0> {
  SPARSED_HOST_DEVICE Totals<2> Load(int64_t row, int column) const {
    return {v.x[v.InAll(row, column)], correction[v.At(row, column)]};
  }
  SPARSED_HOST_DEVICE Totals<0> Apply(int64_t row, int column, const CycleState& state,
                                      Totals<2> loaded) const {
    v.x[v.InAll(row, column)] = static_cast<T>(loaded[0] + state.scale * loaded[1]);
    return {};
  }

  View<T> v;
  const T* correction;
};

template <typename T>
struct CheckResidual : CheckPass<12> {
  SPARSED_HOST_DEVICE Totals<4> Load(int64_t row, int column) const {
    const int64_t at = v.At(row, column);
    return {v.true_residual[at], v.Weight(row), v.x[v.InAll(row, column)], best[at]};
  }
  // An element of x that is not finite counts even where A has no entry to meet it.
  SPARSED_HOST_DEVICE Totals<12> Apply(int64_t, int, const CycleState&, Totals<4> loaded) const {
    const auto [r, weight, x, saved] = loaded;
    return SquaresOf(r + 0 * x, r * weight, x, x - saved);
  }
  SPARSED_HOST_DEVICE void Finish(int column, CycleState& state, const Totals<12>& squares) const {
    state.action = BestAction::kLeave;
    if (!Takes(state)) return;
    const bool first = state.cycles == 0;
    state.Check({NormOf(squares, 0), NormOf(squares, 1), NormOf(squares, 2), NormOf(squares, 3)});
    state.carried = state.residual;
    if (first) v.Record(column, state);
    const int64_t at = v.InAll(0, column);
    status[at] = state.status;
    iterations[at] = state.iterations;
    residual[at] = state.residual;
  }

  View<T> v;
  const T* best;
  SolveStatus* status;
  int32_t* iterations;
  double* residual;
};

template <typename T>
struct SaveOrRestore : VectorPass<0> {
  SPARSED_HOST_DEVICE bool Takes(const CycleState& state) const {
    return state.action != BestAction::kLeave;
  }
  SPARSED_HOST_DEVICE T Load(int64_t row, int column) const { return v.x[v.InAll(row, column)]; }
  SPARSED_HOST_DEVICE Totals<0> Apply(int64_t row, int column, const CycleState& state, T x) const {
    if (state.action == BestAction::kSave) {
      best[v.At(row, column)] = x;
    } else {
      v.x[v.InAll(row, column)] = best[v.At(row, column)];
    }
    return {};
  }

  View<T> v;
  T* best;
};

}  // namespace

absl::Status StartCycles(const CycleGroup& group, const SolverOptions& options,
                         const CycleState& first, Stream& stream) {
  return VisitReal(group.b.dtype(), [&]<typename T>(T) {
    const View<T> v = ViewOf<T>(group);
    SPARSED_RETURN_IF_ERROR(RunPass(v.rows, SetTarget<T>{{}, v, group.b.data<T>(), options, first},
                                    group.communicator, stream));
    return RunPass(v.rows, StartAtGuess<T>{{}, v, group.guess.data<T>(), group.best.data<T>()},
                   group.communicator, stream);
  });
}

absl::Status CheckCycles(const CycleGroup& group, Stream& stream) {
  const SolverOutputs& outputs = group.outputs;
  return VisitReal(group.b.dtype(), [&]<typename T>(T) {
    const CheckResidual<T> check{{},
                                 ViewOf<T>(group),
                                 group.best.data<T>(),
                                 outputs.status.data<SolveStatus>(),
                                 outputs.iterations.data<int32_t>(),
                                 outputs.residual.data<double>()};
    SPARSED_RETURN_IF_ERROR(RunPass(group.rows, check, group.communicator, stream));
    return RunPass(group.rows, SaveOrRestore<T>{{}, check.v, group.best.data<T>()},
                   group.communicator, stream);
  });
}

absl::Status AddCorrection(const CycleGroup& group, const DeviceArray& correction, Stream& stream) {
  return VisitReal(group.b.dtype(), [&]<typename T>(T) {
    return RunPass(group.rows, AddToX<T>{{}, ViewOf<T>(group), correction.data<T>()},
                   group.communicator, stream);
  });
}

}  // namespace sparsed::SPARSED_BACKEND
