// One rank's rows of a sparse matrix that a group shares.
#pragma once

#include <memory>

#include "kernels/sharded/halo.h"
#include "kernels/spmv/plan.h"

namespace sparsed {

// The entries are kept as two ordinary matrices, so that the tuned kernels serve both, and the
// product with the first can overlap the exchange of the halo.
struct Shard {
  Shard() = default;
  // A matrix that is whole is its own only shard.
  Shard(const Csr& whole)  // NOLINT(google-explicit-constructor)
      : own(whole), values(whole.values) {}

  // Null if the matrix is whole.
  Ranks* ranks() const { return halo.ranks(); }
  int64_t entries() const { return own.pattern.entries() + border.pattern.entries(); }
  // Its own, and the ghosts.
  int64_t extended_columns() const { return own.pattern.columns + halo.ghosts().size(); }
  int64_t first_row() const { return ranks() == nullptr ? 0 : rows.first(ranks()->rank()); }

  // Where in `values` the border's begin: as aligned as an allocation is.
  int64_t border_start() const { return CeilDiv(own.pattern.entries(), 128) * 128; }
  Shard WithValues(DeviceArray all) const {
    Shard other = *this;
    other.own.values = all.View(0, own.pattern.entries());
    other.border.values = all.View(border_start(), border.pattern.entries());
    other.values = std::move(all);
    return other;
  }
  void DropValues() { values = own.values = border.values = {}; }

  Csr own;             // Those in the rank's own columns. Square, if the matrix is.
  Csr border;          // The others, with a column for each ghost.
  DeviceArray values;  // Of both, with zeros between them.
  Partition rows;
  Halo halo;  // Of the columns.
};

// The orders in which a shard's entries can be listed as one matrix.
enum class EntryOrder {
  kStored,    // By global column, as the whole matrix has them.
  kExtended,  // By the halo's extended numbers.
};

struct ListedEntries {
  DeviceArray indices, values;
};

// A collective. `own` has the rank's rows, with global columns. The halo has whole nodes, as in
// Halo::For.
absl::StatusOr<Shard> SplitRows(Ranks& ranks, const Csr& own, Partition rows, Partition columns,
                                int node_size, Stream& stream);
// Of an array of Ranks::host().
absl::StatusOr<DeviceArray> CopyToDevice(const DeviceArray& on_host, Stream& stream);
// A collective. The same shard on the stream's device, of one on the host.
absl::StatusOr<Shard> CopyToDevice(const Shard& shard, Stream& stream);

// `count` offsets of the shard as one matrix, from that of row `first` on, each plus `base`.
absl::StatusOr<DeviceArray> ListOffsets(const Shard& shard, int64_t first, int64_t count,
                                        int64_t base, DType dtype, Stream& stream);
// Likewise, of its entries.
absl::StatusOr<ListedEntries> ListEntries(const Shard& shard, int64_t first, int64_t count,
                                          EntryOrder order, Stream& stream);
// All of both.
absl::StatusOr<Csr> JoinShard(const Shard& shard, EntryOrder order, Stream& stream);
// The reverse, for values alone: what Shard::values would be.
absl::StatusOr<DeviceArray> ArrangeValues(const Shard& shard, const DeviceArray& listed,
                                          EntryOrder order, Stream& stream);

// A collective. With global columns, the rank's rows of the transpose of the borders of all ranks.
// A whole matrix has none.
absl::StatusOr<Csr> MirrorBorder(const Shard& shard, Stream& stream);
// Likewise, of the whole matrix.
absl::StatusOr<Csr> TransposeShard(const Shard& shard, Stream& stream);

// A collective.
absl::StatusOr<bool> HaveSamePattern(const Shard& a, const Shard& b, Stream& stream);

// Each of its products is a collective. It takes values as Shard::values has them, and the rank's
// own rows of the vectors. `own` is the plan of that part.
absl::StatusOr<std::shared_ptr<const SpmvPlan>> PlanShard(const Shard& shard,
                                                          std::shared_ptr<const SpmvPlan> own,
                                                          const SpmvPlanOptions& options,
                                                          Stream& stream);

}  // namespace sparsed
