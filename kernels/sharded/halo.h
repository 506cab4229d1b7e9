// The items of other ranks that one rank's rows refer to, and the exchange of their values.
#pragma once

#include "kernels/sharded/ranks.h"
#include "kernels/sparse/csr.h"

namespace sparsed {

// What a kernel needs of a Halo. Every rank makes the same calls. An extended array has equally
// many elements for each of the rank's own items, and then for each ghost.
class GhostExchange {
 public:
  // Fills the ghosts' elements from their owners.
  virtual absl::Status Update(const DeviceArray& extended, Stream& stream) const = 0;
  // Adds them to their owners' elements, in rank order. They are f32, f64 or i64.
  virtual absl::Status Accumulate(const DeviceArray& extended, Stream& stream) const = 0;

 protected:
  ~GhostExchange() = default;
};

// Items have global numbers, and on a rank extended ones: its own from 0, and then its ghosts, the
// items that it reads from others, in rising order. The calls that take a stream are collectives.
class Halo final : public GhostExchange {
 public:
  // Of a matrix that is whole. Extend, Update and Accumulate then do nothing.
  Halo() = default;
  // `ghosts` are rising global numbers in i32. Waits for the stream.
  static absl::StatusOr<Halo> Of(Ranks& ranks, Partition items, DeviceArray ghosts, Stream& stream);
  // Its ghosts are those that `indices` name, with all the other items of their nodes: the runs of
  // `node_size`. A negative index names none.
  static absl::StatusOr<Halo> For(Ranks& ranks, Partition items, const DeviceArray& indices,
                                  int node_size, Stream& stream);

  // Null if the matrix is whole.
  Ranks* ranks() const { return ranks_; }
  const Partition& items() const { return items_; }
  int64_t first() const { return ranks_ == nullptr ? 0 : items_.first(ranks_->rank()); }
  int64_t own_count() const { return items_.count(ranks_->rank()); }
  const DeviceArray& ghosts() const { return ghosts_; }
  // How many of them come before this rank's own items.
  int64_t ghosts_below() const { return ranks_ == nullptr ? 0 : received_.first(ranks_->rank()); }
  int64_t bytes() const { return ghosts_.bytes() + requested_.bytes(); }

  // No collective. The same halo with each run of `from` items as `to` items.
  absl::StatusOr<Halo> Regrouped(int from, int to, Stream& stream) const;
  // No collective. The global number of each extended one, in i32.
  absl::StatusOr<DeviceArray> GlobalNumbers(Stream& stream) const;

  // Fills `ghosts` from the `own` arrays of their owners, while `meanwhile` queues other work.
  absl::Status Fetch(const DeviceArray& own, const DeviceArray& ghosts, int64_t width,
                     Stream& stream,
                     absl::FunctionRef<absl::Status()> meanwhile = absl::OkStatus) const;
  // The reverse, which adds.
  absl::Status AddToOwners(const DeviceArray& ghosts, const DeviceArray& own, int64_t width,
                           Stream& stream,
                           absl::FunctionRef<absl::Status()> meanwhile = absl::OkStatus) const;
  absl::StatusOr<DeviceArray> Extend(const DeviceArray& own, int64_t width, Stream& stream) const;
  absl::Status Update(const DeviceArray& extended, Stream& stream) const override;
  absl::Status Accumulate(const DeviceArray& extended, Stream& stream) const override;

  // The same for the rows of a sparse matrix with global columns: the ghosts' rows, given the
  // rank's own; and for its own items the sums of the rows that others have for them as ghosts.
  absl::StatusOr<Csr> FetchRows(const Csr& own, Stream& stream) const;
  absl::StatusOr<Csr> SumAtOwners(const Csr& ghost_rows, Stream& stream) const;

 private:
  int64_t WidthOf(const DeviceArray& extended) const;

  Ranks* ranks_ = nullptr;
  Partition items_;
  DeviceArray ghosts_;
  Partition received_;     // The ghosts, by their owner.
  DeviceArray requested_;  // i32: the own items that are ghosts elsewhere, counted from 0.
  Partition sent_;         // Those, by the rank that reads them.
};

// The matrix of all the ranks' rows, whose columns are global.
absl::StatusOr<Csr> ReplicateRows(Ranks& ranks, const Csr& own, const Partition& rows,
                                  Stream& stream);

}  // namespace sparsed
