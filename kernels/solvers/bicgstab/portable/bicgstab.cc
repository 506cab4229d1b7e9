// BiCGStab (van der Vorst, SIAM J. Sci. Stat. Comput. 1992), preconditioned from the right. An
// iteration is two steps. With r0 the cycle's first residual, and the pass that does each line:
//   p = r + beta (p - omega u),  z = M p      Direction
//   u = A z
//   alpha = (r0 . r) / (r0 . u)               ChooseAlpha
//   d += alpha z,  r -= alpha u,  z = M r     HalfStep
//
//   t = A z
//   omega = (t . r) / (t . t)                 ChooseOmega
//   d += omega z,  r -= omega t               FullStep, which also gives r0 . r and so beta
//
// The cycle may end after either step. Beside its products, an iteration reads or writes 21
// vectors, or 25 with Jacobi, and the rows' weights twice unless all are equal.
#include "kernels/solvers/restarted/portable/iteration_pass.h"

namespace sparsed::SPARSED_BACKEND {
namespace {
namespace bicgstab {

struct State : CycleState {
  double rho;  // r0 . r
  double alpha, beta, omega;
};

template <typename T>
struct View : CycleView<T, State*> {
  // Without a preconditioner z is p, and then r.
  SPARSED_HOST_DEVICE void SetZ(int64_t at, T inverse, T from) const {
    if (this->inverse_diagonal != nullptr) z[at] = inverse * from;
  }

  T *r0, *r, *p, *u, *t, *z, *d;
};

template <typename T>
struct Begin : IterationPass<1> {
  SPARSED_HOST_DEVICE Totals<2> Load(int64_t row, int column) const {
    return {v.true_residual[v.At(row, column)], v.Inverse(row)};
  }
  SPARSED_HOST_DEVICE Totals<1> Apply(int64_t row, int column, const State& state,
                                      Totals<2> loaded) const {
    const int64_t at = v.At(row, column);
    const auto r = static_cast<T>(loaded[0] * (1 / state.scale));
    v.r0[at] = v.r[at] = v.p[at] = r;
    v.d[at] = 0;
    v.SetZ(at, static_cast<T>(loaded[1]), r);
    return {v.Term(state, row, r, r)};
  }
  SPARSED_HOST_DEVICE void Finish(int, State& state, const Totals<1>& sums) const {
    state.rho = sums[0];
  }

  View<T> v;
};

template <typename T>
struct Direction : IterationPass<0> {
  struct Row {
    T r, p, u, inverse;
  };

  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    const int64_t at = v.At(row, column);
    return {v.r[at], v.p[at], v.u[at], v.Inverse(row)};
  }
  SPARSED_HOST_DEVICE Totals<0> Apply(int64_t row, int column, const State& state,
                                      const Row& old) const {
    const T p = old.r + static_cast<T>(state.beta) * (old.p - static_cast<T>(state.omega) * old.u);
    v.p[v.At(row, column)] = p;
    v.SetZ(v.At(row, column), old.inverse, p);
    return {};
  }

  View<T> v;
};

template <typename T>
struct ChooseAlpha : IterationPass<1> {
  static constexpr bool kBackward = true;

  SPARSED_HOST_DEVICE Totals<2> Load(int64_t row, int column) const {
    return {v.r0[v.At(row, column)], v.u[v.At(row, column)]};
  }
  SPARSED_HOST_DEVICE Totals<1> Apply(int64_t row, int, const State& state, Totals<2> own) const {
    return {v.Term(state, row, own[0], own[1])};
  }
  SPARSED_HOST_DEVICE void Finish(int, State& state, const Totals<1>& sums) const {
    if (!Takes(state)) return;
    state.alpha = state.rho / sums[0];
    if (!IsDivisor(static_cast<T>(state.alpha))) state.EndCycle(CycleEnd::kBrokeDown);
  }

  View<T> v;
};

template <typename T>
struct HalfStep : IterationPass<2> {
  struct Row {
    T r, u, z, d, inverse, weight;
  };

  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    const int64_t at = v.At(row, column);
    return {v.r[at], v.u[at], z[at], v.d[at], v.Inverse(row), v.Weight(row)};
  }
  SPARSED_HOST_DEVICE Totals<2> Apply(int64_t row, int column, const State& state,
                                      const Row& old) const {
    const int64_t at = v.At(row, column);
    const auto alpha = static_cast<T>(state.alpha);
    const T r = old.r - alpha * old.u;
    v.r[at] = r;
    v.d[at] = old.d + alpha * old.z;
    v.SetZ(at, old.inverse, r);
    return v.Squares(state, r, old.weight);
  }
  SPARSED_HOST_DEVICE void Finish(int column, State& state, const Totals<2>& sums) const {
    if (!Takes(state)) return;
    ++state.iterations;
    state.Carry(sqrt(sums[0]), sqrt(sums[1]));
    v.Record(column, state);
  }

  View<T> v;
  const T* z;
};

template <typename T>
struct ChooseOmega : IterationPass<2> {
  static constexpr bool kBackward = true;

  SPARSED_HOST_DEVICE Totals<2> Load(int64_t row, int column) const {
    return {v.t[v.At(row, column)], v.r[v.At(row, column)]};
  }
  SPARSED_HOST_DEVICE Totals<2> Apply(int64_t row, int, const State& state, Totals<2> own) const {
    return {v.Term(state, row, own[0], own[1]), v.Term(state, row, own[0], own[0])};
  }
  SPARSED_HOST_DEVICE void Finish(int, State& state, const Totals<2>& sums) const {
    if (!Takes(state)) return;
    state.omega = sums[0] / sums[1];
    if (!IsDivisor(static_cast<T>(state.omega))) state.EndCycle(CycleEnd::kBrokeDown);
  }

  View<T> v;
};

template <typename T>
struct FullStep : IterationPass<3> {
  struct Row {
    T r0, r, t, z, d, weight;
  };

  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    const int64_t at = v.At(row, column);
    return {v.r0[at], v.r[at], v.t[at], z[at], v.d[at], v.Weight(row)};
  }
  SPARSED_HOST_DEVICE Totals<3> Apply(int64_t row, int column, const State& state,
                                      const Row& old) const {
    const int64_t at = v.At(row, column);
    const auto omega = static_cast<T>(state.omega);
    const T r = old.r - omega * old.t;
    v.r[at] = r;
    v.d[at] = old.d + omega * old.z;
    const Totals<2> squares = v.Squares(state, r, old.weight);
    return {squares[0], squares[1], v.Term(state, row, old.r0, r)};
  }
  SPARSED_HOST_DEVICE void Finish(int column, State& state, const Totals<3>& sums) const {
    if (!Takes(state)) return;
    state.Carry(sqrt(sums[0]), sqrt(sums[1]));
    v.Record(column, state);
    state.StopAtLimit();
    state.beta = sums[2] / state.rho * (state.alpha / state.omega);
    state.rho = sums[2];
    // The next cycle has another r0, which cures most breakdowns.
    const bool orthogonal = std::fabs(state.rho) <= state.epsilon() * state.epsilon() * state.gain;
    if (state.iterates() && (orthogonal || !IsDivisor(state.beta))) {
      state.EndCycle(CycleEnd::kBrokeDown);
    }
  }

  View<T> v;
  const T* z;
};

template <typename T>
class Method final : public CycleMethod {
 public:
  const char* name() const override { return "bicgstab"; }
  int64_t state_bytes() const override { return sizeof(State); }
  int steps_per_iteration() const override { return 2; }
  int64_t traffic() const override { return 15; }

  absl::Status Allocate(const CycleGroup& group, Stream& stream) override {
    SPARSED_RETURN_IF_ERROR(Reallocate({&r0_, &r_, &p_, &u_, &t_, &d_}, group, stream));
    return group.is_preconditioned() ? Reallocate({&z_}, group, stream) : absl::OkStatus();
  }

  absl::Status Step(const CycleGroup& group, int64_t step, Stream& stream) override {
    const View<T> v{{group, group.states.data<State>()},
                    r0_.data<T>(),
                    r_.data<T>(),
                    p_.data<T>(),
                    u_.data<T>(),
                    t_.data<T>(),
                    z_.data<T>(),
                    d_.data<T>()};
    const auto run = [&](const auto& pass) {
      return RunPass(group.rows, pass, group.communicator, stream);
    };
    const bool first_half = step % 2 == 0;
    if (first_half) {
      SPARSED_RETURN_IF_ERROR(step == 0 ? run(Begin<T>{{}, v}) : run(Direction<T>{{}, v}));
    }
    const DeviceArray& from = first_half ? p_ : r_;
    const DeviceArray& z = group.is_preconditioned() ? z_ : from;
    SPARSED_RETURN_IF_ERROR(CallPreconditioner(group, from, z, stream).status());
    SPARSED_RETURN_IF_ERROR(
        group.a->Apply(z, first_half ? u_ : t_, group.columns.width, stream).status());
    SPARSED_RETURN_IF_ERROR(first_half ? run(ChooseAlpha<T>{{}, v}) : run(ChooseOmega<T>{{}, v}));
    return first_half ? run(HalfStep<T>{{}, v, z.data<T>()}) : run(FullStep<T>{{}, v, z.data<T>()});
  }

  absl::Status Correct(const CycleGroup& group, Stream& stream) override {
    return AddCorrection(group, d_, stream);
  }

 private:
  DeviceArray r0_, r_, p_, u_, t_, z_, d_;
};

}  // namespace bicgstab
}  // namespace

std::unique_ptr<CycleMethod> NewBicgstab(DType dtype) {
  if (dtype == DType::kF32) return std::make_unique<bicgstab::Method<float>>();
  return std::make_unique<bicgstab::Method<double>>();
}

}  // namespace sparsed::SPARSED_BACKEND
