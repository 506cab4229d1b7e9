// Flexible GMRES (Saad, SIAM J. Sci. Comput. 1993), with classical Gram-Schmidt. Step j, with the
// pass that does each line:
//   v_j /= ||v_j||,  z_j = M v_j              Normalise
//   w = A z_j
//   h_k = v_k . w, for k up to j              Project, 8 vectors at a time
//   v_j+1 = w - sum of h_k v_k                Subtract, which also extends the least-squares
//   problem
// The last two are repeated where the device finds that it pays. At the cycle's end,
//   x += sum of y_k z_k                       Combine
//
// Beside its products, step j reads or writes about 2 j + 7 vectors, or 2 more with Jacobi.
#include <vector>

#include "kernels/solvers/gmres/least_squares.h"
#include "kernels/solvers/restarted/portable/iteration_pass.h"

namespace sparsed::SPARSED_BACKEND {
namespace {
namespace gmres {

using sparsed::gmres::Arrays;
using sparsed::gmres::State;

// A basis grows by this many vectors at a time, so a short solve takes little memory.
constexpr int kPanel = 8;

template <typename T>
struct BasisView {
  // The sum of coefficients[k] times element `at` of vector k.
  SPARSED_HOST_DEVICE double Combination(const double* coefficients, int count, int64_t at) const {
    double sum = 0;
    for (int first = 0; first < count; first += kPanel) {
      const T* panel = panels[first / kPanel] + at;
      T elements[kPanel];
      SPARSED_UNROLL
      for (int k = 0; k < kPanel; ++k) elements[k] = first + k < count ? panel[k * stride] : 0;
      SPARSED_UNROLL
      for (int k = 0; k < kPanel; ++k) {
        if (first + k < count) sum += coefficients[first + k] * elements[k];
      }
    }
    return sum;
  }

  T* const* panels;  // In the device's memory.
  int64_t stride;
};

template <typename T>
class Basis {
 public:
  absl::Status Reset(int capacity, Stream& stream) {
    capacity_ = capacity;
    panels_.clear();
    SPARSED_ASSIGN_OR_RETURN(table_, stream.Allocate(DType::kI64, CeilDiv(capacity, kPanel)));
    return absl::OkStatus();
  }

  // `index` is at most one past the last that was asked for.
  absl::StatusOr<DeviceArray> Vector(int index, const CycleGroup& group, Stream& stream) {
    if (index / kPanel == std::ssize(panels_)) {
      SPARSED_ASSIGN_OR_RETURN(const DeviceArray panel,
                               group.NewVector(stream, std::min(kPanel, capacity_ - index)));
      SPARSED_RETURN_IF_ERROR(
          StorePointer(table_.data<T*>() + panels_.size(), panel.data<T>(), stream));
      panels_.push_back(panel);
    }
    return panels_[index / kPanel].View(index % kPanel * group.vector_stride(),
                                        group.rows * group.columns.width);
  }

  const T* Panel(int first) const { return panels_[first / kPanel].template data<T>(); }
  BasisView<T> view(const CycleGroup& group) const {
    return {table_.data<T*>(), group.vector_stride()};
  }

  static absl::Status StorePointer(T** place, T* pointer, Stream& stream) {
    return ForEach(1, stream, SPARSED_LAMBDA(int64_t) { *place = pointer; });
  }

 private:
  int capacity_ = 0;
  std::vector<DeviceArray> panels_;
  DeviceArray table_;
};

template <typename T>
struct View : CycleView<T, State*> {
  SPARSED_HOST_DEVICE Arrays ArraysOf(int column) const {
    return {arrays + column * Arrays::Size(restart), restart};
  }

  double* arrays;
  int restart;
};

template <typename T, bool kFirst>
struct Normalise : IterationPass<0> {
  SPARSED_HOST_DEVICE Totals<2> Load(int64_t row, int column) const {
    const int64_t at = v.At(row, column);
    return {kFirst ? v.true_residual[at] : vector[at], v.Inverse(row)};
  }
  SPARSED_HOST_DEVICE Totals<0> Apply(int64_t row, int column, const State& state,
                                      Totals<2> loaded) const {
    const auto element =
        static_cast<T>(loaded[0] * (kFirst ? 1 / state.scale : state.inverse_norm));
    vector[v.At(row, column)] = element;
    if (v.inverse_diagonal != nullptr) z[v.At(row, column)] = static_cast<T>(loaded[1]) * element;
    return {};
  }

  View<T> v;
  T *vector, *z;
};

template <int kSums>
struct GramSchmidtPass : VectorPass<kSums> {
  SPARSED_HOST_DEVICE bool Takes(const State& state) const {
    return state.iterates() && state.repeats == second;
  }

  bool second;
};

template <typename T>
struct Project : GramSchmidtPass<kPanel> {
  static constexpr bool kBackward = true;
  struct Row {
    T w, elements[kPanel];
  };

  SPARSED_HOST_DEVICE Row Load(int64_t row, int column) const {
    const int64_t at = v.At(row, column);
    Row own{w[at]};
    SPARSED_UNROLL
    for (int k = 0; k < kPanel; ++k) own.elements[k] = k < count ? panel[k * stride + at] : 0;
    return own;
  }
  SPARSED_HOST_DEVICE Totals<kPanel> Apply(int64_t row, int, const State& state,
                                           const Row& own) const {
    const double weighed = v.Term(state, row, own.w, 1);
    Totals<kPanel> terms;
    SPARSED_UNROLL
    for (int k = 0; k < kPanel; ++k) terms[k] = weighed * own.elements[k];
    return terms;
  }
  SPARSED_HOST_DEVICE void Finish(int column, State& state, const Totals<kPanel>& sums) const {
    if (!Takes(state)) return;
    SPARSED_UNROLL
    for (int k = 0; k < kPanel; ++k) {
      if (k < count) v.ArraysOf(column).coefficients[first + k] = sums[k];
    }
  }

  View<T> v;
  const T *w, *panel;
  int64_t stride;
  int first, count;
};

template <typename T>
struct Subtract : GramSchmidtPass<1> {
  SPARSED_HOST_DEVICE double Load(int64_t row, int column) const {
    const int64_t at = v.At(row, column);
    return w[at] - basis.Combination(v.ArraysOf(column).coefficients, count, at);
  }
  SPARSED_HOST_DEVICE Totals<1> Apply(int64_t row, int column, const State& state,
                                      double rest) const {
    const auto rounded = static_cast<T>(rest);
    w[v.At(row, column)] = rounded;
    return {v.Term(state, row, rounded, rounded)};
  }
  SPARSED_HOST_DEVICE void Finish(int column, State& state, const Totals<1>& sums) const {
    if (!Takes(state)) return;
    state.Orthogonalised(v.ArraysOf(column), sqrt(sums[0]), v.restart);
    if (state.steps == count) v.Record(column, state);
  }

  View<T> v;
  T* w;
  BasisView<T> basis;
  int count;
};

template <typename T>
struct Combine : VectorPass<0> {
  SPARSED_HOST_DEVICE bool Takes(const State& state) const {
    return state.phase == CyclePhase::kCheck;
  }
  SPARSED_HOST_DEVICE Totals<2> Load(int64_t row, int column) const {
    return {v.x[v.InAll(row, column)],
            basis.Combination(v.ArraysOf(column).coefficients, v.states[column].steps,
                              v.At(row, column))};
  }
  SPARSED_HOST_DEVICE Totals<0> Apply(int64_t row, int column, const State& state,
                                      Totals<2> loaded) const {
    v.x[v.InAll(row, column)] = static_cast<T>(loaded[0] + state.scale * loaded[1]);
    return {};
  }

  View<T> v;
  BasisView<T> basis;
};

absl::Status BeginCycles(State* states, int width, Stream& stream) {
  return ForEach(
      width, stream, SPARSED_LAMBDA(int64_t column) {
        State& state = states[column];
        state.steps = 0;
        state.repeats = false;
        state.loss = state.largest = 0;
      });
}

template <typename T>
class Method final : public CycleMethod {
 public:
  explicit Method(int restart) : restart_(restart) {}

  const char* name() const override { return "gmres"; }
  int64_t state_bytes() const override { return sizeof(State); }
  int64_t max_steps() const override { return restart_; }
  int64_t traffic() const override { return restart_ + 9; }

  absl::Status Allocate(const CycleGroup& group, Stream& stream) override {
    SPARSED_RETURN_IF_ERROR(v_.Reset(restart_ + 1, stream));
    SPARSED_RETURN_IF_ERROR(z_.Reset(restart_, stream));
    SPARSED_ASSIGN_OR_RETURN(
        arrays_, stream.Allocate(DType::kF64, group.columns.width * Arrays::Size(restart_)));
    return absl::OkStatus();
  }

  absl::Status Step(const CycleGroup& group, int64_t step, Stream& stream) override {
    const View<T> v = ViewOf(group);
    const auto run = [&](const auto& pass) {
      return RunPass(group.rows, pass, group.communicator, stream);
    };
    const auto j = static_cast<int>(step);
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray newest, v_.Vector(j, group, stream));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray z, Directions(group).Vector(j, group, stream));
    SPARSED_ASSIGN_OR_RETURN(const DeviceArray w, v_.Vector(j + 1, group, stream));
    if (j == 0) {
      SPARSED_RETURN_IF_ERROR(BeginCycles(v.states, group.columns.width, stream));
      SPARSED_RETURN_IF_ERROR(run(Normalise<T, true>{{}, v, newest.data<T>(), z.data<T>()}));
    } else {
      SPARSED_RETURN_IF_ERROR(run(Normalise<T, false>{{}, v, newest.data<T>(), z.data<T>()}));
    }
    SPARSED_RETURN_IF_ERROR(CallPreconditioner(group, newest, z, stream).status());
    SPARSED_RETURN_IF_ERROR(group.a->Apply(z, w, group.columns.width, stream).status());
    for (const bool second : {false, true}) {
      for (int first = 0; first <= j; first += kPanel) {
        const int count = std::min(kPanel, j + 1 - first);
        SPARSED_RETURN_IF_ERROR(run(Project<T>{
            {{}, second}, v, w.data<T>(), v_.Panel(first), group.vector_stride(), first, count}));
      }
      SPARSED_RETURN_IF_ERROR(
          run(Subtract<T>{{{}, second}, v, w.data<T>(), v_.view(group), j + 1}));
    }
    return absl::OkStatus();
  }

  absl::Status Correct(const CycleGroup& group, Stream& stream) override {
    return RunPass(group.rows, Combine<T>{{}, ViewOf(group), Directions(group).view(group)},
                   group.communicator, stream);
  }

 private:
  View<T> ViewOf(const CycleGroup& group) const {
    return {{group, group.states.data<State>()}, arrays_.data<double>(), restart_};
  }
  Basis<T>& Directions(const CycleGroup& group) { return group.is_preconditioned() ? z_ : v_; }

  const int restart_;
  Basis<T> v_, z_;
  DeviceArray arrays_;
};

}  // namespace gmres
}  // namespace

std::unique_ptr<CycleMethod> NewGmres(DType dtype, int restart) {
  if (dtype == DType::kF32) return std::make_unique<gmres::Method<float>>(restart);
  return std::make_unique<gmres::Method<double>>(restart);
}

}  // namespace sparsed::SPARSED_BACKEND
