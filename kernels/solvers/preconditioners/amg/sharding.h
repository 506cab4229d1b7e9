// What multigrid does between the ranks of a group. Every call is a collective.
#pragma once

#include "kernels/solvers/preconditioners/amg/kernels.h"

namespace sparsed::amg {

// A solve uses a level's plans too few times to pay for a thorough analysis.
inline constexpr SpmvPlanOptions kPlanOptions{.thorough = false};

// Ties the vectors of a coarse level to the columns that one rank has of P, the extended numbers of
// `halo`. Above a level that is whole, they are the same.
struct CoarseMap {
  int64_t bytes() const { return halo.bytes() + global_numbers.bytes(); }

  // An element for each column of P, from a vector of the coarse level.
  absl::StatusOr<DeviceArray> Extend(const DeviceArray& vector, int width, Stream& stream) const;
  // The reverse, where the owners' elements count.
  absl::StatusOr<DeviceArray> Contract(const DeviceArray& extended, int width,
                                       Stream& stream) const;

  Halo halo;
  DeviceArray global_numbers;
  bool replicated = false;  // Whether every rank has all of the coarse level.
};

// Gives `level` its `a` and `shard`, from this rank's rows with global columns. The pattern of an
// unsymmetric level gets zeros that make it symmetric, so that one halo serves A and its transpose.
absl::Status Distribute(Ranks& ranks, Csr own, const Partition& rows, LevelMatrix& level,
                        Stream& stream);
// Also for a level that is whole.
absl::StatusOr<std::shared_ptr<const SpmvPlan>> PlanLevel(const LevelMatrix& level, Stream& stream);
// For values on the pattern of such a level, those of the transpose.
absl::StatusOr<DeviceArray> TransposeValues(const LevelMatrix& level, const DeviceArray& values,
                                            Stream& stream);

// Numbers the aggregates in the order of their roots, which keeps the matrix's locality. Also for a
// level that is whole. It overwrites `roots`.
absl::StatusOr<Aggregates> NumberAggregates(const DeviceArray& roots, int64_t nodes,
                                            const Halo& halo, Stream& stream);

// P with global columns, and with a row for each column of the level.
absl::StatusOr<Csr> ExtendProlongator(const LevelMatrix& level, const Csr& prolongator,
                                      const CoarseMap& map, Stream& stream);
// This rank's rows of the coarse matrix, from its terms of R A P: a row for each column of its P.
absl::StatusOr<Csr> SumCoarseRows(const Csr& terms, const CoarseMap& map, Stream& stream);

}  // namespace sparsed::amg
