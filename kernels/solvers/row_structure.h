// The kinds of row in a square matrix that is not simply symmetric with a positive diagonal, and
// what is made from them.
#pragma once

#include <memory>

#include "kernels/solvers/linear_system.h"

namespace sparsed {

enum class RowKind : uint8_t {
  kLeading,     // Its diagonal entry has the sign that most have.
  kIdentity,    // It has no other entry, and so fixes its unknown: a boundary value, say.
  kConstraint,  // Its diagonal entry is zero or has the other sign, as in a saddle-point system.
  kEmpty,
};

struct RowStructure {
  int64_t bytes() const {
    return kinds.bytes() + weights.bytes() + inverse_diagonal.bytes() + inverse_magnitudes.bytes();
  }
  // Whether the matrix is its own leading block.
  bool is_plain() const { return sign > 0 && identity_rows == 0 && constraint_rows == 0; }

  DeviceArray kinds;  // A RowKind for each row, and then for each ghost of a shard.
  int sign = 1;       // Of the leading rows' diagonal entries.
  int64_t identity_rows = 0;
  int64_t constraint_rows = 0;
  // As RowWeights::smallest_margin, but of the columns. A Markov chain's are the ones that
  // dominate.
  double column_margin = 0;
  // By each row's largest entry, since a diagonal entry may be far smaller. Never negative.
  RowWeights weights;
  // Jacobi's preconditioner. Where a constraint row's diagonal entry is next to nothing, it takes
  // that of the Schur complement of the leading rows' diagonal, or else the row's largest entry.
  DeviceArray inverse_diagonal;
  DeviceArray inverse_magnitudes;  // Of those, which makes it positive definite.
};

// Waits for the stream. On shards it is a collective, and the counts are of the whole matrix.
absl::StatusOr<RowStructure> ClassifyRows(const Shard& a, Stream& stream);

// A copy of the guess, or of zeros if that is empty, that solves the identity rows. The residual is
// then zero there, and stays so, and a symmetric method never meets those rows' columns.
absl::StatusOr<DeviceArray> MeetIdentityRows(const Csr& a, const RowStructure& rows,
                                             const DeviceArray& b, const DeviceArray& guess,
                                             Stream& stream);

// Values on the pattern of `a`: its own, times the sign, between leading rows, and zero elsewhere.
absl::StatusOr<DeviceArray> LeadingBlock(const Shard& a, const RowStructure& rows, Stream& stream);

// The block-diagonal preconditioner that takes `leading`, which is one for the LeadingBlock, on the
// leading rows and Jacobi on the others. A `positive` one is positive definite, and otherwise each
// part has the sign of its part of A.
std::shared_ptr<const LinearOperator> WithJacobiOnOtherRows(
    std::shared_ptr<const LinearOperator> leading, const RowStructure& rows, bool positive);

}  // namespace sparsed
