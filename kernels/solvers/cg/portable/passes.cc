// Conjugate gradient as passes over vectors in the device's memory. One iteration, with the pass
// that does each line:
//   q = A p                                   LinearOperator::Apply
//   alpha = (r . z) / (p . q)                 Curvature
//   r -= alpha q,  z = M r                    NewResidual; then Precondition for blocks, or
//                                             LinearOperator::Apply and AfterCall for any other M
//   x += alpha p,  p = z + beta p             NewDirection
//
// Beside q = A p, an iteration reads or writes 8 vectors, or 10 with Jacobi: x is updated along
// with p, which it needs anyway. Without Jacobi, the rows' weights are one more unless all are
// equal.
#include "kernels/solvers/cg/passes.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "kernels/primitives/vector_pass.h"
#include "kernels/solvers/preconditioners/block_jacobi.h"

namespace sparsed::SPARSED_BACKEND {
namespace {

// The norms of b, of W b, and of b on the empty rows.
template <typename T>
struct MeasureB : VectorPass<9> {
  struct Row {
    T b, weight;
  };

  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    return {v.b[v.InAll(row, column)], v.Weight(row)};
  }
  SPARSED_HOST_DEVICE Totals<9> Apply(int64_t, int, const CgState&, const Row& own) const {
    return SquaresOf(own.b, double{own.b} * own.weight, own.weight == 0 ? own.b : 0);
  }
  SPARSED_HOST_DEVICE void Finish(int, CgState& state, const Totals<9>& squares) const {
    state = first;
    state.SetTarget(options, NormOf(squares, 0), NormOf(squares, 1), NormOf(squares, 2));
    if (state.loads_empty_row) state.status = SolveStatus::kSingular;
  }

  CgView<T> v;
  SolverOptions options;
  CgState first;
};

// The vectors whose mean matters if A has the constant vector in its null space.
enum class Centered { kB, kGuess, kX, kTrueResidual, kProduct };

template <Centered kWhich, typename T>
SPARSED_HOST_DEVICE auto& ElementOf(const CgView<T>& v, int64_t row, int column) {
  if constexpr (kWhich == Centered::kB) {
    return v.b[v.InAll(row, column)];
  } else if constexpr (kWhich == Centered::kTrueResidual) {
    return v.true_residual[v.At(row, column)];
  } else if constexpr (kWhich == Centered::kProduct) {
    return v.q[v.At(row, column)];
  } else {
    return v.x[v.InAll(row, column)];
  }
}

// Over the rows of A that are not empty.
template <Centered kWhich, typename T>
struct Mean : VectorPass<2> {
  SPARSED_HOST_DEVICE bool Takes(const CgState& state) const {
    if (kWhich == Centered::kTrueResidual) return state.phase == CgPhase::kRestart;
    if (kWhich == Centered::kProduct) return state.phase == CgPhase::kIterate;
    return state.phase == CgPhase::kCheck;
  }
  SPARSED_HOST_DEVICE Totals<2> Load(int64_t row, int column) const {
    if (v.Weight(row) == 0) return {};
    return {ElementOf<kWhich>(v, row, column), 1};
  }
  SPARSED_HOST_DEVICE Totals<2> Apply(int64_t, int, const CgState&, const Totals<2>& own) const {
    return own;
  }
  SPARSED_HOST_DEVICE void Finish(int, CgState& state, const Totals<2>& sums) const {
    state.offset = 0;
    if (sums[1] == 0) return;
    const double mean = sums[0] / sums[1];
    if (kWhich == Centered::kB) {
      state.b_mean = mean;
      state.b_constant = std::fabs(mean) * std::sqrt(sums[1]);
    }
    if (kWhich == Centered::kGuess) state.guess_mean = mean;
    if (std::isfinite(mean)) state.offset = kWhich == Centered::kX ? mean - state.guess_mean : mean;
  }

  CgView<T> v;
};

template <Centered kWhich, typename T>
struct Shift : VectorPass<0> {
  SPARSED_HOST_DEVICE bool Takes(const CgState& state) const { return state.offset != 0; }
  SPARSED_HOST_DEVICE double Load(int64_t row, int column) const {
    return ElementOf<kWhich>(v, row, column);
  }
  SPARSED_HOST_DEVICE Totals<0> Apply(int64_t row, int column, const CgState& state,
                                      double old) const {
    if (v.Weight(row) != 0) ElementOf<kWhich>(v, row, column) = old - state.offset;
    return {};
  }

  CgView<T> v;
};

template <Centered kWhich, typename T>
absl::Status Center(const CgGroup& group, const CgView<T>& v, Stream& stream) {
  if (!group.centers) return absl::OkStatus();
  SPARSED_RETURN_IF_ERROR(RunPass(v.rows, Mean<kWhich, T>{{}, v}, group.communicator, stream));
  if constexpr (kWhich == Centered::kB || kWhich == Centered::kGuess) {
    return absl::OkStatus();
  } else {
    return RunPass(v.rows, Shift<kWhich, T>{{}, v}, group.communicator, stream);
  }
}

// Where b is zero, so is x: no other guess could meet a relative tolerance.
template <typename T>
struct TakeGuess : VectorPass<0> {
  SPARSED_HOST_DEVICE T Load(int64_t row, int column) const {
    return guess == nullptr ? 0 : guess[v.InAll(row, column)];
  }
  SPARSED_HOST_DEVICE Totals<0> Apply(int64_t row, int column, const CgState& state, T x) const {
    v.x[v.InAll(row, column)] = state.b_norm == 0 ? 0 : x;
    const int64_t at = v.At(row, column);
    v.r[at] = v.p[at] = v.best[at] = 0;
    return {};
  }

  CgView<T> v;
  const T* guess;
};

template <typename T>
struct Judge : VectorPass<12> {
  struct Row {
    double r;
    T weight, x, best;
  };

  SPARSED_HOST_DEVICE bool Takes(const CgState& state) const {
    return state.phase == CgPhase::kCheck;
  }
  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    const int64_t at = v.At(row, column);
    return {v.true_residual[at], v.Weight(row), v.x[v.InAll(row, column)], v.best[at]};
  }
  // An element of x that is not finite counts even where A has no entry to meet it.
  SPARSED_HOST_DEVICE Totals<12> Apply(int64_t, int, const CgState&, const Row& own) const {
    return SquaresOf(own.r + 0 * own.x, own.r * own.weight, own.x, own.x - own.best);
  }
  SPARSED_HOST_DEVICE void Finish(int column, CgState& state, const Totals<12>& squares) const {
    state.best = CgBest::kLeave;
    if (!Takes(state)) return;
    state.Check({NormOf(squares, 0), NormOf(squares, 1), NormOf(squares, 2), NormOf(squares, 3)});
    const int64_t at = v.InAll(0, column);
    if (v.history != nullptr && state.iterations == 0) v.history[at] = state.residual;
    status[at] = state.status;
    iterations[at] = state.iterations;
    residual[at] = state.residual;
  }

  CgView<T> v;
  SolveStatus* status;
  int32_t* iterations;
  double* residual;
};

// Does what a check has decided.
template <typename T>
struct KeepBest : VectorPass<0> {
  SPARSED_HOST_DEVICE bool Takes(const CgState& state) const {
    return state.best != CgBest::kLeave;
  }
  SPARSED_HOST_DEVICE T Load(int64_t row, int column) const { return v.x[v.InAll(row, column)]; }
  SPARSED_HOST_DEVICE Totals<0> Apply(int64_t row, int column, const CgState& state, T x) const {
    T& best = v.best[v.At(row, column)];
    if (state.best == CgBest::kSwap) v.x[v.InAll(row, column)] = best;
    best = x;
    return {};
  }

  CgView<T> v;
};

// p . q, from the operator's terms if it gave any.
template <typename T>
struct Curvature : VectorPass<1> {
  SPARSED_HOST_DEVICE bool Takes(const CgState& state) const {
    return state.phase == CgPhase::kIterate;
  }
  SPARSED_HOST_DEVICE double Load(int64_t row, int column) const {
    if (terms != nullptr) return terms[row];
    return static_cast<double>(v.p[v.At(row, column)]) * v.q[v.At(row, column)];
  }
  SPARSED_HOST_DEVICE Totals<1> Apply(int64_t, int, const CgState&, double term) const {
    return {term};
  }
  SPARSED_HOST_DEVICE void Finish(int, CgState& state, const Totals<1>& sums) const {
    state.ChooseStep(sums[0]);
  }

  CgView<T> v;
  const double* terms;
};

// The passes that end in r . r, r . z and ||W r||^2, for a cycle's first residual or a later one.
// The first z is the first direction, so it goes to p.
template <typename T, bool kRestart>
struct ResidualPass : VectorPass<3> {
  SPARSED_HOST_DEVICE bool Takes(const CgState& state) const {
    return state.phase == (kRestart ? CgPhase::kRestart : CgPhase::kIterate);
  }
  SPARSED_HOST_DEVICE T* z() const { return kRestart ? v.p : v.q; }
  SPARSED_HOST_DEVICE void Finish(int column, CgState& state, const Totals<3>& sums) const {
    if (!Takes(state)) return;
    if constexpr (kRestart) {
      state.Restart(sums[0], sums[1], sums[2]);
    } else {
      state.EndIteration(sums[0], sums[1], sums[2]);
      v.Record(column, state);
    }
  }

  CgView<T> v;
};

// The new r and, unless that needs a pass of its own, its z.
template <typename T, bool kRestart>
struct NewResidual : ResidualPass<T, kRestart> {
  using ResidualPass<T, kRestart>::v;
  static constexpr bool kBackward = true;
  struct Row {
    std::conditional_t<kRestart, double, T> r;
    T q, weight;
  };

  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    const T weight = v.block_size > 1 ? 1 : v.Weight(row);
    if constexpr (kRestart) {
      return {v.true_residual[v.At(row, column)], 0, weight};
    } else {
      return {v.r[v.At(row, column)], v.q[v.At(row, column)], weight};
    }
  }
  SPARSED_HOST_DEVICE Totals<3> Apply(int64_t row, int column, const CgState& state,
                                      const Row& old) const {
    const T r = kRestart ? static_cast<T>(old.r * (1 / state.scale))
                         : static_cast<T>(old.r - static_cast<T>(state.alpha) * old.q);
    const T z = v.block_size == 1 ? old.weight * r : r;
    v.r[v.At(row, column)] = r;
    if (kRestart || v.block_size == 1) this->z()[v.At(row, column)] = z;
    return {double{r} * r, double{r} * z, state.WeightedSquare(double{r} * old.weight)};
  }
  SPARSED_HOST_DEVICE void Finish(int column, CgState& state, const Totals<3>& sums) const {
    state.r_r = sums[0];
    state.w_w = sums[2];
    const bool spares_call =
        !kRestart && v.calls_preconditioner && state.WouldEnd(sums[0], sums[2]);
    if (spares_call || !v.z_needs_pass()) ResidualPass<T, kRestart>::Finish(column, state, sums);
  }
};

// z from the blocks.
template <typename T, bool kRestart>
struct Precondition : ResidualPass<T, kRestart> {
  using ResidualPass<T, kRestart>::v;
  struct Row {
    T r, z, weight;
  };

  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    return {v.r[v.At(row, column)],
            BlockJacobiRow<T>(v.inverses, v.block_size, v.rows, row, v.r + column, v.columns.width),
            v.Weight(row)};
  }
  SPARSED_HOST_DEVICE Totals<3> Apply(int64_t row, int column, const CgState& state,
                                      const Row& own) const {
    this->z()[v.At(row, column)] = own.z;
    const double r = own.r;
    return {r * r, r * own.z, state.WeightedSquare(r * own.weight)};
  }
};

// r . z, for the z that a preconditioner has left in q, from its terms if it gave any.
template <typename T, bool kRestart>
struct AfterCall : ResidualPass<T, kRestart> {
  using ResidualPass<T, kRestart>::v;
  static constexpr int kSums = 1;
  struct Row {
    double term;
    T z;
  };

  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    if (terms != nullptr) return {terms[row], 0};
    const int64_t at = v.At(row, column);
    return {double{v.r[at]} * v.q[at], v.q[at]};
  }
  SPARSED_HOST_DEVICE Totals<1> Apply(int64_t row, int column, const CgState&,
                                      const Row& own) const {
    if (kRestart) v.p[v.At(row, column)] = own.z;
    return {own.term};
  }
  SPARSED_HOST_DEVICE void Finish(int column, CgState& state, const Totals<1>& sums) const {
    ResidualPass<T, kRestart>::Finish(column, state, {state.r_r, sums[0], state.w_w});
  }

  const double* terms;
};

template <typename T>
struct NewDirection : VectorPass<0> {
  struct Row {
    T x, p, z;
  };

  // A column whose cycle has just ended still has its last step to take.
  SPARSED_HOST_DEVICE bool Takes(const CgState& state) const { return state.alpha != 0; }
  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    const int64_t at = v.At(row, column);
    return {v.x[v.InAll(row, column)], v.p[at], (v.has_z() ? v.q : v.r)[at]};
  }
  SPARSED_HOST_DEVICE Totals<0> Apply(int64_t row, int column, const CgState& state,
                                      const Row& old) const {
    if (state.best == CgBest::kSave) v.best[v.At(row, column)] = old.x;
    v.x[v.InAll(row, column)] = state.Stepped(old.x, old.p);
    v.p[v.At(row, column)] = old.z + static_cast<T>(state.beta) * old.p;
    return {};
  }

  CgView<T> v;
};

// False if no column is left that needs z. Only a costly preconditioner makes that worth a wait.
template <bool kRestart, typename T>
absl::StatusOr<bool> UpdateResidual(const CgGroup& group, const CgView<T>& v, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(
      RunPass(v.rows, NewResidual<T, kRestart>{{{}, v}}, group.communicator, stream));
  if (v.block_size > 1) {
    SPARSED_RETURN_IF_ERROR(
        RunPass(v.rows, Precondition<T, kRestart>{{{}, v}}, group.communicator, stream));
  }
  if (!v.calls_preconditioner) return true;

  AfterCall<T, kRestart> pass{{{}, v}, nullptr};
  if (group.preconditioner->is_costly()) {
    std::vector<CgState> states(v.columns.width);
    SPARSED_RETURN_IF_ERROR(
        stream.CopyToHost(states.data(), v.states, states.size() * sizeof(CgState)));
    const auto needs_z = [&](const CgState& state) { return pass.Takes(state); };
    if (std::none_of(states.begin(), states.end(), needs_z)) return false;
  }
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray terms,
                           group.preconditioner->Apply(group.r, group.q, v.columns.width, stream));
  if (!kRestart) pass.terms = terms.data<double>();
  SPARSED_RETURN_IF_ERROR(
      RunPass(pass.terms == nullptr ? v.rows : terms.size(), pass, group.communicator, stream));
  return true;
}

}  // namespace

absl::Status StartCg(const CgGroup& group, const SolverOptions& options, Stream& stream) {
  CgState first;
  if (group.inverses_failed) first.status = SolveStatus::kNotPositiveDefinite;
  first.max_iterations = options.max_iterations;
  first.negative = group.negative;
  return VisitReal(group.b.dtype(), [&]<typename T>(T) {
    const CgView<T> v(group);
    first.preconditioned = v.has_z();
    first.root_epsilon = std::sqrt(double{std::numeric_limits<T>::epsilon()});
    SPARSED_RETURN_IF_ERROR(
        RunPass(v.rows, MeasureB<T>{{}, v, options, first}, group.communicator, stream));
    SPARSED_RETURN_IF_ERROR(Center<Centered::kB>(group, v, stream));
    SPARSED_RETURN_IF_ERROR(
        RunPass(v.rows, TakeGuess<T>{{}, v, group.guess.data<T>()}, group.communicator, stream));
    return Center<Centered::kGuess>(group, v, stream);
  });
}

absl::Status CenterCg(const CgGroup& group, Stream& stream) {
  return VisitReal(group.b.dtype(), [&]<typename T>(T) {
    return Center<Centered::kX>(group, CgView<T>(group), stream);
  });
}

absl::Status CheckCg(const CgGroup& group, Stream& stream) {
  const SolverOutputs& outputs = group.outputs;
  return VisitReal(group.b.dtype(), [&]<typename T>(T) {
    const Judge<T> judge{{},
                         CgView<T>(group),
                         outputs.status.data<SolveStatus>(),
                         outputs.iterations.data<int32_t>(),
                         outputs.residual.data<double>()};
    SPARSED_RETURN_IF_ERROR(RunPass(group.rows, judge, group.communicator, stream));
    SPARSED_RETURN_IF_ERROR(
        RunPass(group.rows, KeepBest<T>{{}, judge.v}, group.communicator, stream));
    SPARSED_RETURN_IF_ERROR(Center<Centered::kTrueResidual>(group, judge.v, stream));
    return UpdateResidual</*kRestart=*/true>(group, judge.v, stream).status();
  });
}

absl::StatusOr<bool> IterateCg(const CgGroup& group, const DeviceArray& terms, Stream& stream) {
  return VisitReal(group.b.dtype(), [&]<typename T>(T) -> absl::StatusOr<bool> {
    const CgView<T> v(group);
    // Rounding in A p would put a constant into r, which no later step could take out.
    SPARSED_RETURN_IF_ERROR(Center<Centered::kProduct>(group, v, stream));
    SPARSED_RETURN_IF_ERROR(RunPass(terms.empty() ? v.rows : terms.size(),
                                    Curvature<T>{{}, v, terms.data<double>()}, group.communicator,
                                    stream));
    SPARSED_ASSIGN_OR_RETURN(const bool goes_on,
                             UpdateResidual</*kRestart=*/false>(group, v, stream));
    SPARSED_RETURN_IF_ERROR(RunPass(v.rows, NewDirection<T>{{}, v}, group.communicator, stream));
    return goes_on;
  });
}

}  // namespace sparsed::SPARSED_BACKEND
