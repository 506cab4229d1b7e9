// The right-hand sides that conjugate gradient works on at one time, as its kernels get them.
#pragma once

#include <cstdint>

#include "kernels/solvers/cg/state.h"
#include "kernels/solvers/linear_system.h"

namespace sparsed {

struct CgGroup {
  int64_t rows = 0;
  ColumnRange columns;  // Of b, the guess and the outputs.
  DeviceArray b;
  DeviceArray guess;  // Empty for zeros.
  // The passes apply a BlockJacobi themselves, from these three, and call any other preconditioner.
  int block_size = 0;
  DeviceArray inverses;
  bool inverses_failed = false;
  const LinearOperator* preconditioner = nullptr;
  bool weighs = false;  // Whether the rows' weights differ.
  DeviceArray weights;  // Empty if they are uniform, or are `inverses`.
  // Stands for those. Only the size of a called preconditioner's z needs it.
  double uniform_weight = 1;
  bool negative = false;  // As in CgSystem.
  bool centers = false;   // Whether A has the constant vector in its null space.
  Communicator* communicator = nullptr;
  SolverOutputs outputs;

  // These have the group's columns alone. Once q = A p has been used, its place is z's.
  DeviceArray r, p, q;
  DeviceArray best;           // The saved iterate.
  DeviceArray true_residual;  // f64.
  DeviceArray states;         // A CgState for each column.
};

// A CgGroup for device code. Columns count from the group's first.
template <typename T>
struct CgView {
  explicit CgView(const CgGroup& group)
      : rows(group.rows),
        columns(group.columns),
        block_size(group.block_size),
        calls_preconditioner(group.preconditioner != nullptr),
        inverses(group.inverses.data<T>()),
        weights(group.weights.data<T>()),
        uniform_weight(static_cast<T>(group.uniform_weight)),
        b(group.b.data<T>()),
        x(group.outputs.x.data<T>()),
        r(group.r.data<T>()),
        p(group.p.data<T>()),
        q(group.q.data<T>()),
        best(group.best.data<T>()),
        true_residual(group.true_residual.data<double>()),
        history(group.outputs.history.data<double>()),
        states(group.states.data<CgState>()) {}

  // A place in the group's own arrays, and one in those that have every right-hand side.
  SPARSED_HOST_DEVICE int64_t At(int64_t row, int column) const {
    return row * columns.width + column;
  }
  SPARSED_HOST_DEVICE int64_t InAll(int64_t row, int column) const {
    return row * columns.stride + columns.first + column;
  }

  // Without a preconditioner z is r. With Jacobi alone, a row's z needs no other row's r.
  SPARSED_HOST_DEVICE bool has_z() const { return block_size > 0 || calls_preconditioner; }
  SPARSED_HOST_DEVICE bool z_needs_pass() const { return block_size > 1 || calls_preconditioner; }

  // The row's element of W.
  SPARSED_HOST_DEVICE T Weight(int64_t row) const {
    if (block_size == 1) return inverses[row];
    return weights == nullptr ? uniform_weight : weights[row];
  }

  SPARSED_HOST_DEVICE void Record(int column, const CgCycle& state) const {
    if (history != nullptr) history[InAll(state.iterations, column)] = state.carried();
  }

  int64_t rows;
  ColumnRange columns;
  int block_size;
  bool calls_preconditioner;
  const T* inverses;
  const T* weights;
  T uniform_weight;
  const T* b;
  T* x;
  T* r;
  T* p;
  T* q;
  T* best;
  double* true_residual;
  double* history;
  CgState* states;
};

}  // namespace sparsed
