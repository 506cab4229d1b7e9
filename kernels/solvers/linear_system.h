// What any iterative method is given, and how that is worked out from a square sparse matrix.
#pragma once

#include <cfloat>
#include <memory>
#include <optional>

#include "kernels/sharded/shard.h"
#include "kernels/solvers/linear_operator.h"
#include "kernels/sparse/csr.h"
#include "kernels/spmv/plan.h"

namespace sparsed {

// The scale of each row, by which a residual is judged beside its plain norm. Of a shard, `weights`
// has its own rows, and the rest speaks of the whole matrix.
struct RowWeights {
  int64_t bytes() const { return weights.bytes(); }
  // Whether the constant vector is in the null space, to the precision of vectors of this type.
  bool RowsSumToZero(DType dtype) const {
    return largest_sum <= (dtype == DType::kF32 ? 2 * FLT_EPSILON : 8 * DBL_EPSILON);
  }

  // One over each row's diagonal entry, or over its largest if that is zero. It is negative unless
  // the diagonal entry is positive and normal, and zero for an empty row.
  DeviceArray weights;
  bool uniform = true;  // All are equal and not zero, so the first can stand for them.
  double first = 1;
  // The first row of each kind, or -1.
  int64_t negative_row = -1;
  int64_t empty_row = -1;
  // The largest magnitude of a row's sum, over the sum of that row's magnitudes.
  double largest_sum = 1;
  // The least share of a diagonal entry by which it exceeds the magnitudes beside it, or zero.
  double smallest_margin = 0;
};

struct LinearSystem {
  // What a step moves that multiplies by each operator, and moves this much for each row as well.
  // It sets how many steps are queued at once, so ranks must agree on it.
  int64_t Traffic(int64_t bytes_per_row) const {
    if (communicator != nullptr) return mean_shard.bytes + bytes_per_row * mean_shard.rows;
    return a->bytes() + (preconditioner == nullptr ? 0 : preconditioner->bytes()) +
           bytes_per_row * a->rows();
  }

  std::shared_ptr<const SystemMatrix> a;
  // Approximates the inverse of `a`. Null for none.
  std::shared_ptr<const LinearOperator> preconditioner;
  RowWeights weights;
  // Set if these are one rank's rows of a matrix that several share.
  std::shared_ptr<Communicator> communicator;
  struct {
    int64_t rows = 0;
    int64_t bytes = 0;
  } mean_shard;
};

// Entry (row, column) of a matrix and its mirror image, which is zero if it is not stored.
struct Asymmetry {
  int64_t row = 0;
  int64_t column = 0;
  double value = 0;
  double mirrored = 0;
};

absl::Status CheckSquare(const CsrPattern& pattern);

// `plan` is for the pattern of `a`, and from PlanShard unless that is whole.
std::shared_ptr<const SystemMatrix> OperatorOf(const Shard& a,
                                               std::shared_ptr<const SpmvPlan> plan);

// The rest wait for the stream, so any stream may use what they return. On shards they are
// collectives, and name rows and columns by their global numbers.

// The first entry that differs from its mirror image by more than the rounding of an assembly or a
// Schur complement: 2^-15 in f32 and 2^-30 in f64, of the larger of the two or of
// sqrt(|a_ii * a_jj|). NaN and infinity differ from nothing. With the `kinds` of a RowStructure, it
// leaves out the identity rows and their columns.
absl::StatusOr<std::optional<Asymmetry>> FindAsymmetry(const Shard& a, Stream& stream,
                                                       const DeviceArray& kinds = {});

absl::StatusOr<RowWeights> WeighRows(const Shard& a, Stream& stream);

}  // namespace sparsed
