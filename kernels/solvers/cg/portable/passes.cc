// Conjugate gradient as passes over vectors in the device's memory. Beside q = A p, an iteration
// reads or writes 8 vectors, or 10 with Jacobi: x is updated along with p, which it needs anyway.
// Without Jacobi, the rows' weights are one more unless all are equal.
#include "kernels/solvers/cg/passes.h"

#include <limits>

#include "kernels/primitives/portable.h"

#ifdef __CUDACC__
#include "kernels/primitives/cuda/vector_pass.cuh"
#else
#include "kernels/primitives/cpu/vector_pass.h"
#endif

namespace sparsed::SPARSED_BACKEND {
namespace {

// What a pass does unless it says otherwise.
template <int kCount>
struct Pass {
  static constexpr int kSums = kCount;
  // Whether a GPU starts from the last rows, which the pass before has left in its cache.
  static constexpr bool kBackward = false;
  SPARSED_HOST_DEVICE bool Takes(const CgState&) const { return true; }
};

// A 2-norm in one pass, without overflow or underflow: small, middling and large numbers have a sum
// of squares each (Blue, ACM TOMS 1978).
constexpr double kEnlarge = 0x1p600;

// The terms of one norm for each of the values.
template <typename... Values>
SPARSED_HOST_DEVICE Sums<3 * sizeof...(Values)> SquaresOf(Values... values) {
  Sums<3 * sizeof...(Values)> terms{};
  int at = 0;
  for (const double value : {static_cast<double>(values)...}) {
    const bool small = std::fabs(value) < 0x1p-480;
    const bool large = std::fabs(value) > 0x1p480;
    const double scaled = value * (small ? kEnlarge : large ? 1 / kEnlarge : 1);
    terms[at++] = small ? scaled * scaled : 0;
    terms[at++] = small || large ? 0 : scaled * scaled;
    terms[at++] = large ? scaled * scaled : 0;
  }
  return terms;
}

template <size_t kCount>
SPARSED_HOST_DEVICE double NormOf(const std::array<double, kCount>& sums, int norm) {
  const double* squares = &sums[3 * norm];
  if (squares[0] == 0 && squares[2] == 0) return sqrt(squares[1]);
  return hypot(hypot(sqrt(squares[0]) / kEnlarge, sqrt(squares[1])), sqrt(squares[2]) * kEnlarge);
}

// The norms of b, of W b, and of b on the empty rows.
template <typename T>
struct MeasureB : Pass<9> {
  struct Row {
    T b, weight;
  };

  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    return {v.b[v.InAll(row, column)], v.Weight(row)};
  }
  SPARSED_HOST_DEVICE Sums<9> Apply(int64_t, int, const CgState&, const Row& own) const {
    return SquaresOf(own.b, double{own.b} * own.weight, own.weight == 0 ? own.b : 0);
  }
  SPARSED_HOST_DEVICE void Finish(int, CgState& state, const Sums<9>& squares) const {
    state = first;
    state.b_norm = NormOf(squares, 0);
    state.b_weighted = NormOf(squares, 1);
    state.target = fmax(options.relative_tolerance * state.b_norm, options.absolute_tolerance);
    state.loads_empty_row = NormOf(squares, 2) > state.target;
    if (state.loads_empty_row) state.status = CgStatus::kNotPositiveDefinite;
  }

  CgView<T> v;
  CgOptions options;
  CgState first;
};

// Where b is zero, so is x: no other guess could meet a relative tolerance.
template <typename T>
struct TakeGuess : Pass<0> {
  SPARSED_HOST_DEVICE T Load(int64_t row, int column) const {
    return guess == nullptr ? 0 : guess[v.InAll(row, column)];
  }
  SPARSED_HOST_DEVICE Sums<0> Apply(int64_t row, int column, const CgState& state, T x) const {
    v.x[v.InAll(row, column)] = state.b_norm == 0 ? 0 : x;
    v.p[v.At(row, column)] = v.best[v.At(row, column)] = 0;
    return {};
  }

  CgView<T> v;
  const T* guess;
};

template <typename T>
struct Judge : Pass<12> {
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
  SPARSED_HOST_DEVICE Sums<12> Apply(int64_t, int, const CgState&, const Row& own) const {
    return SquaresOf(own.r + 0 * own.x, own.r * own.weight, own.x, own.x - own.best);
  }
  SPARSED_HOST_DEVICE void Finish(int column, CgState& state, const Sums<12>& squares) const {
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
  CgStatus* status;
  int32_t* iterations;
  double* residual;
};

// Does what a check has decided.
template <typename T>
struct KeepBest : Pass<0> {
  SPARSED_HOST_DEVICE bool Takes(const CgState& state) const {
    return state.best != CgBest::kLeave;
  }
  SPARSED_HOST_DEVICE T Load(int64_t row, int column) const { return v.x[v.InAll(row, column)]; }
  SPARSED_HOST_DEVICE Sums<0> Apply(int64_t row, int column, const CgState& state, T x) const {
    T& best = v.best[v.At(row, column)];
    if (state.best == CgBest::kSwap) v.x[v.InAll(row, column)] = best;
    best = x;
    return {};
  }

  CgView<T> v;
};

// p . q, from the operator's terms if it gave any.
template <typename T>
struct Curvature : Pass<1> {
  SPARSED_HOST_DEVICE bool Takes(const CgState& state) const {
    return state.phase == CgPhase::kIterate;
  }
  SPARSED_HOST_DEVICE double Load(int64_t row, int column) const {
    if (terms != nullptr) return terms[row];
    return static_cast<double>(v.p[v.At(row, column)]) * v.q[v.At(row, column)];
  }
  SPARSED_HOST_DEVICE Sums<1> Apply(int64_t, int, const CgState&, double term) const {
    return {term};
  }
  SPARSED_HOST_DEVICE void Finish(int, CgState& state, const Sums<1>& sums) const {
    state.ChooseStep(sums[0]);
  }

  CgView<T> v;
  const double* terms;
};

// The passes that end in r . r, r . z and ||W r||^2, for a cycle's first residual or a later one.
// The first z is the first direction, so it goes to p.
template <typename T, bool kRestart>
struct ResidualPass : Pass<3> {
  SPARSED_HOST_DEVICE bool Takes(const CgState& state) const {
    return state.phase == (kRestart ? CgPhase::kRestart : CgPhase::kIterate);
  }
  SPARSED_HOST_DEVICE T* z() const { return kRestart ? v.p : v.q; }
  SPARSED_HOST_DEVICE void Finish(int column, CgState& state, const Sums<3>& sums) const {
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

// The new r and, unless the preconditioner has blocks, its z.
template <typename T, bool kRestart>
struct NewResidual : ResidualPass<T, kRestart> {
  using ResidualPass<T, kRestart>::v;
  static constexpr bool kBackward = true;
  struct Row {
    std::conditional_t<kRestart, double, T> r;
    T q, weight;
  };

  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    const T weight = v.block_size <= 1 ? v.Weight(row) : 1;
    if constexpr (kRestart) {
      return {v.true_residual[v.At(row, column)], 0, weight};
    } else {
      return {v.r[v.At(row, column)], v.q[v.At(row, column)], weight};
    }
  }
  SPARSED_HOST_DEVICE Sums<3> Apply(int64_t row, int column, const CgState& state,
                                    const Row& old) const {
    const T r = kRestart ? static_cast<T>(old.r * (1 / state.scale))
                         : static_cast<T>(old.r - static_cast<T>(state.alpha) * old.q);
    const T z = v.block_size == 1 ? old.weight * r : r;
    v.r[v.At(row, column)] = r;
    if (kRestart || v.block_size == 1) this->z()[v.At(row, column)] = z;
    return {double{r} * r, double{r} * z, state.WeightedSquare(double{r} * old.weight)};
  }
  SPARSED_HOST_DEVICE void Finish(int column, CgState& state, const Sums<3>& sums) const {
    if (v.block_size <= 1) ResidualPass<T, kRestart>::Finish(column, state, sums);
  }
};

template <typename T, bool kRestart>
struct ApplyBlocks : ResidualPass<T, kRestart> {
  using ResidualPass<T, kRestart>::v;
  struct Row {
    T r, z, weight;
  };

  // An inverse is symmetric, so neighbouring rows read neighbouring elements of its rows.
  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    const int within = static_cast<int>(row) % v.block_size;
    const int64_t first = row - within;
    const T* inverse = v.inverses + first * v.block_size + within;
    const T* r = v.r + v.At(first, column);
    const int count = static_cast<int>(std::min<int64_t>(v.block_size, v.rows - first));
    T z = 0;
    for (int i = 0; i < count; ++i) z += inverse[i * v.block_size] * r[i * v.columns.width];
    return {r[within * v.columns.width], z, v.Weight(row)};
  }
  SPARSED_HOST_DEVICE Sums<3> Apply(int64_t row, int column, const CgState& state,
                                    const Row& own) const {
    this->z()[v.At(row, column)] = own.z;
    const double r = own.r;
    return {r * r, r * own.z, state.WeightedSquare(r * own.weight)};
  }
};

template <typename T>
struct NewDirection : Pass<0> {
  struct Row {
    T x, p, z;
  };

  // A column whose cycle has just ended still has its last step to take.
  SPARSED_HOST_DEVICE bool Takes(const CgState& state) const { return state.alpha != 0; }
  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    const int64_t at = v.At(row, column);
    return {v.x[v.InAll(row, column)], v.p[at], (v.block_size == 0 ? v.r : v.q)[at]};
  }
  SPARSED_HOST_DEVICE Sums<0> Apply(int64_t row, int column, const CgState& state,
                                    const Row& old) const {
    if (state.best == CgBest::kSave) v.best[v.At(row, column)] = old.x;
    v.x[v.InAll(row, column)] = state.Stepped(old.x, old.p);
    v.p[v.At(row, column)] = old.z + static_cast<T>(state.beta) * old.p;
    return {};
  }

  CgView<T> v;
};

template <bool kRestart, typename T>
absl::Status UpdateResidual(const CgView<T>& v, Stream& stream) {
  SPARSED_RETURN_IF_ERROR(Sweep(v.rows, NewResidual<T, kRestart>{{{}, v}}, stream));
  if (v.block_size <= 1) return absl::OkStatus();
  return Sweep(v.rows, ApplyBlocks<T, kRestart>{{{}, v}}, stream);
}

}  // namespace

absl::Status StartCg(const CgGroup& group, const CgOptions& options, Stream& stream) {
  CgState first;
  if (group.preconditioner.failed_row >= 0) first.status = CgStatus::kNotPositiveDefinite;
  first.max_iterations = options.max_iterations;
  first.preconditioned = group.preconditioner.block_size > 0;
  first.may_settle = options.may_settle;
  return VisitReal(group.b.dtype(), [&]<typename T>(T) {
    const CgView<T> v(group);
    first.root_epsilon = std::sqrt(double{std::numeric_limits<T>::epsilon()});
    SPARSED_RETURN_IF_ERROR(Sweep(v.rows, MeasureB<T>{{}, v, options, first}, stream));
    return Sweep(v.rows, TakeGuess<T>{{}, v, group.guess.data<T>()}, stream);
  });
}

absl::Status CheckCg(const CgGroup& group, Stream& stream) {
  const CgOutputs& outputs = group.outputs;
  return VisitReal(group.b.dtype(), [&]<typename T>(T) {
    const Judge<T> judge{{},
                         CgView<T>(group),
                         outputs.status.data<CgStatus>(),
                         outputs.iterations.data<int32_t>(),
                         outputs.residual.data<double>()};
    SPARSED_RETURN_IF_ERROR(Sweep(group.rows, judge, stream));
    SPARSED_RETURN_IF_ERROR(Sweep(group.rows, KeepBest<T>{{}, judge.v}, stream));
    return UpdateResidual</*kRestart=*/true>(judge.v, stream);
  });
}

absl::Status IterateCg(const CgGroup& group, const DeviceArray& terms, Stream& stream) {
  return VisitReal(group.b.dtype(), [&]<typename T>(T) {
    const CgView<T> v(group);
    SPARSED_RETURN_IF_ERROR(Sweep(terms.empty() ? v.rows : terms.size(),
                                  Curvature<T>{{}, v, terms.data<double>()}, stream));
    SPARSED_RETURN_IF_ERROR(UpdateResidual</*kRestart=*/false>(v, stream));
    return Sweep(v.rows, NewDirection<T>{{}, v}, stream);
  });
}

}  // namespace sparsed::SPARSED_BACKEND
