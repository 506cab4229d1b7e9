// The right-hand sides that a restarted method works on at one time, and what a method provides.
#pragma once

#include <cstddef>
#include <cstdint>

#include "kernels/solvers/linear_system.h"
#include "kernels/solvers/restarted/state.h"

namespace sparsed {

// The CycleState within each of an array of a method's own states.
struct CycleStates {
  SPARSED_HOST_DEVICE CycleState& operator[](int64_t column) const {
    return *reinterpret_cast<CycleState*>(data + column * stride);
  }

  std::byte* data;
  int64_t stride;
};

struct CycleGroup {
  // Has the group's columns alone. Those that have ended are multiplied too, so they start as
  // zeros.
  absl::StatusOr<DeviceArray> NewVector(Stream& stream, int64_t count = 1) const;
  // Each vector of a NewVector takes this many elements, which keeps all aligned.
  int64_t vector_stride() const { return CeilDiv(rows * columns.width, 4) * 4; }
  bool is_preconditioned() const { return preconditioner != nullptr || !inverse_diagonal.empty(); }

  int64_t rows = 0;
  ColumnRange columns;  // Of b, the guess and the outputs.
  DeviceArray b;
  DeviceArray guess;  // Empty for zeros.
  const SystemMatrix* a = nullptr;
  // The passes apply Jacobi themselves, and call any other preconditioner. At most one is set.
  DeviceArray inverse_diagonal;
  const LinearOperator* preconditioner = nullptr;
  DeviceArray weights;  // Empty if they are uniform.
  double uniform_weight = 1;
  Communicator* communicator = nullptr;
  SolverOutputs outputs;

  DeviceArray best;           // The saved iterate.
  DeviceArray true_residual;  // f64.
  DeviceArray states;
  int64_t state_bytes = 0;
};

// A CycleGroup for device code. `States` is CycleStates, or a pointer to a method's own.
template <typename T, typename States>
struct CycleView {
  CycleView(const CycleGroup& group, States all)
      : rows(group.rows),
        columns(group.columns),
        inverse_diagonal(group.inverse_diagonal.data<T>()),
        weights(group.weights.data<T>()),
        uniform_weight(static_cast<T>(group.uniform_weight)),
        x(group.outputs.x.data<T>()),
        true_residual(group.true_residual.data<double>()),
        history(group.outputs.history.data<double>()),
        states(all) {}

  // A place in the group's own arrays, and one in those that have every right-hand side.
  SPARSED_HOST_DEVICE int64_t At(int64_t row, int column) const {
    return row * columns.width + column;
  }
  SPARSED_HOST_DEVICE int64_t InAll(int64_t row, int column) const {
    return row * columns.stride + columns.first + column;
  }

  // The row's element of W.
  SPARSED_HOST_DEVICE T Weight(int64_t row) const {
    return weights == nullptr ? uniform_weight : weights[row];
  }
  // Jacobi's element, or one.
  SPARSED_HOST_DEVICE T Inverse(int64_t row) const {
    return inverse_diagonal == nullptr ? 1 : inverse_diagonal[row];
  }
  // The term of the cycle's inner product. It reads W only if that needs it.
  SPARSED_HOST_DEVICE double Term(const CycleState& state, int64_t row, double a, double b) const {
    const double metric = state.Metric(state.by_weights ? Weight(row) : 1);
    return (a * metric) * (b * metric);
  }
  // The terms of ||r|| and ||W r|| for an element of r, as shares of the cycle's first.
  SPARSED_HOST_DEVICE static Totals<2> Squares(const CycleState& state, double r, double weight) {
    const double plain = r * state.plain_factor;
    const double scaled = r * weight * state.weighted_factor;
    return {plain * plain, scaled * scaled};
  }

  SPARSED_HOST_DEVICE void Record(int column, const CycleState& state) const {
    if (history != nullptr) history[InAll(state.iterations, column)] = state.carried;
  }

  int64_t rows;
  ColumnRange columns;
  const T* inverse_diagonal;
  const T* weights;
  T uniform_weight;
  T* x;
  const double* true_residual;
  double* history;
  States states;
};

// One cycle of a method. All columns of a group begin it together. One that ends it is left alone
// until the others have, so it does not matter how many steps are queued at once. No call waits.
class CycleMethod {
 public:
  virtual ~CycleMethod() = default;

  virtual const char* name() const = 0;
  // Of its state, which derives from CycleState.
  virtual int64_t state_bytes() const = 0;
  // A step has one product with A, and one with the preconditioner.
  virtual int steps_per_iteration() const { return 1; }
  virtual int64_t max_steps() const { return INT64_MAX; }
  // About how many vectors a step reads and writes.
  virtual int64_t traffic() const = 0;

  // Drops its vectors, and makes those for this group.
  virtual absl::Status Allocate(const CycleGroup& group, Stream& stream) = 0;
  // Step 0 starts from the true residual.
  virtual absl::Status Step(const CycleGroup& group, int64_t step, Stream& stream) = 0;
  // Adds the cycle's correction to each x that is due for a check.
  virtual absl::Status Correct(const CycleGroup& group, Stream& stream) = 0;
};

}  // namespace sparsed
