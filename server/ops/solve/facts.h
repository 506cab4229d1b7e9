// What a solve finds out about its matrix before it chooses how to go on. The matrix keeps it.
#pragma once

#include "kernels/solvers/row_structure.h"
#include "server/plan/operation.h"

namespace sparsed {

struct MatrixFacts {
  int64_t bytes() const { return weights.bytes(); }
  bool symmetric() const { return !asymmetry.has_value(); }
  // Whether the diagonal does not rule that out.
  bool may_be_definite() const { return symmetric() && constraint_rows == 0; }

  int64_t entries = 0;  // Of a shard, these too are facts of the whole.
  RowWeights weights;
  // Symmetric as it stands, with a positive diagonal. The rest is then not looked into.
  bool plain = true;
  // The first one apart from identity rows and their columns.
  std::optional<Asymmetry> asymmetry;
  bool asymmetric_identity_rows = false;
  // By which the diagonal dominates the rows, or the columns if that is more.
  double margin = 0;
  // As in RowStructure.
  int sign = 1;
  int64_t identity_rows = 0;
  int64_t constraint_rows = 0;
};

struct RowFacts : RowStructure {
  bool finite = true;
};

absl::StatusOr<std::shared_ptr<const MatrixFacts>> FactsOf(const Matrix& a, StepContext& step);
absl::StatusOr<std::shared_ptr<const RowFacts>> RowFactsOf(const Matrix& a, StepContext& step);

// On all `ranks`, unless that is null. Waits for the stream.
absl::StatusOr<bool> IsFinite(const DeviceArray& array, Ranks* ranks, Stream& stream);

}  // namespace sparsed
