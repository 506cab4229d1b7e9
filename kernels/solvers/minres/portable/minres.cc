// MINRES (Paige and Saunders, SIAM J. Numer. Anal. 1975). Lanczos' vectors u, and z = M u, are held
// unnormalised, with beta^2 = u . z. One iteration, with the pass that does each line:
//   q = A z
//   alpha = (z . q) / beta^2                                      Curvature
//   u' = q / beta - (alpha / beta) u - (beta / beta_before) u_before
//   z' = M u',  beta'^2 = u' . z'                                 Recurrence, then a rotation
//   w = (z / beta - delta w_before - epsilon w_earlier) / gamma
//   d += phi w,  r = sine^2 r - (phi / gamma) u'                  Update
//
// The method minimises r in the norm of M, so r itself is carried for the tests of convergence
// (Choi, thesis, Stanford 2006). Beside its products, an iteration reads or writes 14 vectors, or
// 15 with Jacobi, and the rows' weights unless all are equal.
#include <utility>

#include "kernels/solvers/restarted/portable/iteration_pass.h"

namespace sparsed::SPARSED_BACKEND {
namespace {
namespace minres {

struct State : CycleState {
  // Given u . z for the first residual.
  SPARSED_HOST_DEVICE void Start(double square) {
    beta = rest = sqrt(square);
    beta_before = INFINITY;
    cosine = -1;
    sine = next_delta = next_epsilon = norm = 0;
    if (!IsDivisor(beta)) EndCycle(CycleEnd::kBrokeDown);
  }

  // Given u' . z', adds a column to the QR factorisation of Lanczos' tridiagonal matrix.
  SPARSED_HOST_DEVICE void Rotate(double square) {
    const double next_beta = sqrt(square);
    const double delta = cosine * next_delta + sine * alpha;
    const double unrotated = sine * next_delta - cosine * alpha;
    const double above = next_epsilon;
    next_epsilon = sine * next_beta;
    next_delta = -cosine * next_beta;
    const double gamma = hypot(unrotated, next_beta);
    norm = fmax(norm, hypot(alpha, next_beta));
    if (!std::isfinite(gamma)) return EndCycle(CycleEnd::kBrokeDown);
    // This is ||A r|| / ||r||. Once that is small, x would only drift along a null space. But a
    // large condition number looks the same, so a cycle after one that gained nothing goes on.
    const bool doubts = idle_cycles > 0 && singularity == Singularity::kUnknown;
    if (hypot(unrotated, next_delta) <= (doubts ? epsilon() : 2 * root_epsilon) * norm) {
      return EndCycle(CycleEnd::kLeastSquares);
    }
    cosine = unrotated / gamma;
    sine = next_beta / gamma;
    phi = cosine * rest;
    rest *= sine;
    w_from_z = 1 / (beta * gamma);
    w_from_before = delta / gamma;
    w_from_earlier = above / gamma;
    r_from_u = phi / gamma;
    beta_before = beta;
    beta = next_beta;
  }

  double alpha, beta, beta_before;
  double cosine, sine;              // Of the last rotation.
  double next_delta, next_epsilon;  // What that leaves of the next column.
  double rest;                      // The residual in the norm of M.
  double norm;                      // An estimate of the preconditioned matrix's.
  double phi, w_from_z, w_from_before, w_from_earlier, r_from_u;
};

template <typename T>
struct View : CycleView<T, State*> {
  T *u_before, *u;  // The next takes the place of the first.
  T *z, *q;         // The next z takes the place of q.
  T *w_earlier, *w_before;
  T *r, *d;
};

// The passes that end in u . z, for a cycle's first residual or for a later vector of Lanczos.
template <typename T, bool kFirst>
struct LanczosPass : IterationPass<1> {
  SPARSED_HOST_DEVICE void Finish(int, State& state, const Totals<1>& sums) const {
    if (!Takes(state) || awaits_call) return;
    kFirst ? state.Start(sums[0]) : state.Rotate(sums[0]);
  }

  View<T> v;
  bool awaits_call;
};

template <typename T>
struct Begin : LanczosPass<T, true> {
  using LanczosPass<T, true>::v;

  SPARSED_HOST_DEVICE Totals<2> Load(int64_t row, int column) const {
    return {v.true_residual[v.At(row, column)], v.Inverse(row)};
  }
  SPARSED_HOST_DEVICE Totals<1> Apply(int64_t row, int column, const State& state,
                                      Totals<2> loaded) const {
    const int64_t at = v.At(row, column);
    const auto r = static_cast<T>(loaded[0] * (1 / state.scale));
    const T z = static_cast<T>(loaded[1]) * r;
    v.r[at] = v.u[at] = r;
    v.z[at] = z;
    v.u_before[at] = v.w_earlier[at] = v.w_before[at] = v.d[at] = 0;
    return {double{r} * z};
  }
};

template <typename T>
struct Recurrence : LanczosPass<T, false> {
  using LanczosPass<T, false>::v;
  static constexpr bool kBackward = true;
  struct Row {
    T q, u, u_before, inverse;
  };

  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    const int64_t at = v.At(row, column);
    return {v.q[at], v.u[at], v.u_before[at], v.Inverse(row)};
  }
  SPARSED_HOST_DEVICE Totals<1> Apply(int64_t row, int column, const State& state,
                                      const Row& old) const {
    const T u = static_cast<T>(1 / state.beta) * old.q -
                static_cast<T>(state.alpha / state.beta) * old.u -
                static_cast<T>(state.beta / state.beta_before) * old.u_before;
    const T z = old.inverse * u;
    v.u_before[v.At(row, column)] = u;
    if (!this->awaits_call) v.q[v.At(row, column)] = z;
    return {double{u} * z};
  }
};

// The product of two vectors, from an operator's terms if it gave any.
template <typename T>
struct Product {
  SPARSED_HOST_DEVICE double Term(int64_t at) const {
    return terms != nullptr ? terms[at] : double{left[at]} * right[at];
  }

  const T *left, *right;
  const double* terms;
};

template <typename T, bool kFirst>
struct AfterCall : LanczosPass<T, kFirst> {
  SPARSED_HOST_DEVICE double Load(int64_t row, int column) const {
    return product.Term(this->v.At(row, column));
  }
  SPARSED_HOST_DEVICE Totals<1> Apply(int64_t, int, const State&, double term) const {
    return {term};
  }

  Product<T> product;
};

template <typename T>
struct Curvature : IterationPass<1> {
  SPARSED_HOST_DEVICE double Load(int64_t row, int column) const {
    return product.Term(v.At(row, column));
  }
  SPARSED_HOST_DEVICE Totals<1> Apply(int64_t, int, const State&, double term) const {
    return {term};
  }
  SPARSED_HOST_DEVICE void Finish(int, State& state, const Totals<1>& sums) const {
    if (Takes(state)) state.alpha = sums[0] / state.beta / state.beta;
  }

  View<T> v;
  Product<T> product;
};

template <typename T>
struct Update : IterationPass<2> {
  struct Row {
    T z, w_earlier, w_before, d, r, u, weight;
  };

  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    const int64_t at = v.At(row, column);
    return {v.z[at], v.w_earlier[at], v.w_before[at], v.d[at],
            v.r[at], v.u_before[at],  v.Weight(row)};
  }
  SPARSED_HOST_DEVICE Totals<2> Apply(int64_t row, int column, const State& state,
                                      const Row& old) const {
    const int64_t at = v.At(row, column);
    const T w = static_cast<T>(state.w_from_z) * old.z -
                static_cast<T>(state.w_from_before) * old.w_before -
                static_cast<T>(state.w_from_earlier) * old.w_earlier;
    const T r =
        static_cast<T>(state.sine * state.sine) * old.r - static_cast<T>(state.r_from_u) * old.u;
    v.w_earlier[at] = w;
    v.d[at] = old.d + static_cast<T>(state.phi) * w;
    v.r[at] = r;
    return v.Squares(state, r, old.weight);
  }
  SPARSED_HOST_DEVICE void Finish(int column, State& state, const Totals<2>& sums) const {
    if (!Takes(state)) return;
    ++state.iterations;
    state.Carry(sqrt(sums[0]), sqrt(sums[1]));
    v.Record(column, state);
    state.StopAtLimit();
    if (state.iterates() && state.beta == 0) state.EndCycle(CycleEnd::kBrokeDown);
  }

  View<T> v;
};

template <typename T>
class Method final : public CycleMethod {
 public:
  const char* name() const override { return "minres"; }
  int64_t state_bytes() const override { return sizeof(State); }
  int64_t traffic() const override { return 17; }

  absl::Status Allocate(const CycleGroup& group, Stream& stream) override {
    return Reallocate({&u_before_, &u_, &z_, &q_, &w_earlier_, &w_before_, &r_, &d_}, group,
                      stream);
  }

  absl::Status Step(const CycleGroup& group, int64_t step, Stream& stream) override {
    const View<T> v{{group, group.states.data<State>()},
                    u_before_.data<T>(),
                    u_.data<T>(),
                    z_.data<T>(),
                    q_.data<T>(),
                    w_earlier_.data<T>(),
                    w_before_.data<T>(),
                    r_.data<T>(),
                    d_.data<T>()};
    const auto run = [&](const auto& pass, const DeviceArray& terms = {}) {
      return RunPass(terms.empty() ? group.rows : terms.size(), pass, group.communicator, stream);
    };
    const bool calls = group.preconditioner != nullptr;
    DeviceArray terms;
    if (step == 0) {
      SPARSED_RETURN_IF_ERROR(run(Begin<T>{{{}, v, calls}}));
      SPARSED_ASSIGN_OR_RETURN(terms, CallPreconditioner(group, u_, z_, stream));
      const AfterCall<T, true> pass{{{}, v, false}, {v.u, v.z, terms.data<double>()}};
      if (calls) SPARSED_RETURN_IF_ERROR(run(pass, terms));
    }
    SPARSED_ASSIGN_OR_RETURN(terms, group.a->Apply(z_, q_, group.columns.width, stream));
    SPARSED_RETURN_IF_ERROR(run(Curvature<T>{{}, v, {v.z, v.q, terms.data<double>()}}, terms));
    SPARSED_RETURN_IF_ERROR(run(Recurrence<T>{{{}, v, calls}}));
    SPARSED_ASSIGN_OR_RETURN(terms, CallPreconditioner(group, u_before_, q_, stream));
    const AfterCall<T, false> pass{{{}, v, false}, {v.u_before, v.q, terms.data<double>()}};
    if (calls) SPARSED_RETURN_IF_ERROR(run(pass, terms));
    std::swap(u_before_, u_);
    std::swap(z_, q_);
    std::swap(w_earlier_, w_before_);
    return run(Update<T>{{}, v});
  }

  absl::Status Correct(const CycleGroup& group, Stream& stream) override {
    return AddCorrection(group, d_, stream);
  }

 private:
  DeviceArray u_before_, u_, z_, q_, w_earlier_, w_before_, r_, d_;
};

}  // namespace minres
}  // namespace

std::unique_ptr<CycleMethod> NewMinres(DType dtype) {
  if (dtype == DType::kF32) return std::make_unique<minres::Method<float>>();
  return std::make_unique<minres::Method<double>>();
}

}  // namespace sparsed::SPARSED_BACKEND
