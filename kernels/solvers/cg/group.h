// The right-hand sides that conjugate gradient works on at one time, as its kernels get them.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/solvers/cg/state.h"
#include "kernels/solvers/linear_operator.h"

namespace sparsed {

struct CgOptions {
  double relative_tolerance = 0;
  double absolute_tolerance = 0;
  int32_t max_iterations = 1;  // At least 1.
  bool keep_history = false;
  // Whether an x that cannot reach the tolerance has converged if a further cycle moves it by less.
  bool may_settle = false;
};

struct CgOutputs {
  DeviceArray x;  // Like b.
  // For each right-hand side: a CgStatus and a count in i32, and ||b - A x|| in f64.
  DeviceArray status;
  DeviceArray iterations;
  DeviceArray residual;
  // If it is kept, an f64 row of carried residuals for the start and for each iteration. A column
  // has NaN past its end.
  DeviceArray history;
};

struct CgGroup {
  static constexpr int kMaxColumns = 128;

  int64_t rows = 0;
  ColumnRange columns;  // Of b, the guess and the outputs.
  DeviceArray b;
  DeviceArray guess;  // Empty for zeros.
  Preconditioner preconditioner;
  CgOutputs outputs;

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
        block_size(group.preconditioner.block_size),
        inverses(group.preconditioner.inverses.data<T>()),
        weights(group.preconditioner.weights.data<T>()),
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

  // The row's element of W.
  SPARSED_HOST_DEVICE T Weight(int64_t row) const {
    if (block_size == 1) return inverses[row];
    return weights == nullptr ? 1 : weights[row];
  }

  SPARSED_HOST_DEVICE void Record(int column, const CgCycle& state) const {
    if (history != nullptr) history[InAll(state.iterations, column)] = state.carried();
  }

  int64_t rows;
  ColumnRange columns;
  int block_size;
  const T* inverses;
  const T* weights;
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

// Several sums that are taken in one pass.
template <int kCount>
using Sums = std::array<double, kCount>;

// How a pattern is shared out among thread blocks that each keep their rows in shared memory, for
// one type of values and one size of the preconditioner's blocks.
struct OnChipPlan {
  bool fits() const { return subdomains > 0; }
  int64_t bytes() const {
    return subdomain_table.bytes() + local_columns.bytes() + ghosts.bytes() + row_table.bytes();
  }

  int subdomains = 0;  // The thread blocks of one right-hand side.
  int teams = 0;       // How many right-hand sides the card holds at once.
  int shared_bytes = 0;
  int64_t iteration_ns = 0;  // An estimate.
  // kernels/solvers/cg/cuda/partition.h describes these.
  DeviceArray subdomain_table, local_columns, ghosts, row_table;
};

}  // namespace sparsed
