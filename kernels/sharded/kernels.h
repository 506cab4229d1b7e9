// The kernels of halos and shards. Items are named in i32, and none waits unless it says so.
#pragma once

#include "kernels/runtime/dispatch.h"
#include "kernels/sharded/shard.h"

namespace sparsed {

// The rows of a pattern that have entries, and the pattern of those alone.
struct FilledRows {
  DeviceArray rows;
  CsrPattern pattern;
};

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

// The `count` numbers from `first` on, and then those of `rest`.
absl::StatusOr<DeviceArray> CountFrom(int64_t first, int64_t count, const DeviceArray& rest,
                                      Stream& stream);
// As Halo::Regrouped, for a list that has whole runs.
absl::StatusOr<DeviceArray> Regroup(const DeviceArray& items, int from, int to, Stream& stream);
// The ghosts of Halo::For, for a rank with `count` items from `first` on. Waits.
absl::StatusOr<DeviceArray> FindGhosts(const DeviceArray& indices, int64_t first, int64_t count,
                                       int node_size, Stream& stream);
// Replaces global numbers by extended ones. A negative one stays.
absl::Status Renumber(const DeviceArray& indices, const Halo& halo, Stream& stream);

// The `width` elements of each of the `items` of an array of bool, or of 32 or 64 bits. A negative
// item gives elements of all ones, which in an integer is -1.
absl::StatusOr<DeviceArray> TakeItems(const DeviceArray& array, const DeviceArray& items,
                                      int64_t width, Stream& stream);
// The reverse, which adds. The items are distinct, and the arrays f32, f64 or i64.
absl::Status AddItems(const DeviceArray& parts, const DeviceArray& items, const DeviceArray& array,
                      Stream& stream);
// The dot product of `parts` with those items of `array`, as one f64.
absl::StatusOr<DeviceArray> DotItems(const DeviceArray& parts, const DeviceArray& items,
                                     const DeviceArray& array, Stream& stream);
// Adds the runs of `parts`, each of the size of `sums`, from the first to the last. They are f64.
absl::Status SumInOrder(const DeviceArray& parts, const DeviceArray& sums, Stream& stream);

// Sets the two patterns of a shard that has its halo, from its rows with global columns. Waits.
absl::Status SplitPattern(const CsrPattern& rows, Shard& shard, Stream& stream);
// Waits.
absl::StatusOr<FilledRows> DropEmptyRows(const CsrPattern& pattern, Stream& stream);
// These three have the contracts of shard.h.
absl::StatusOr<DeviceArray> ListOffsets(const Shard& shard, int64_t first, int64_t count,
                                        int64_t base, DType dtype, Stream& stream);
absl::StatusOr<ListedEntries> ListEntries(const Shard& shard, int64_t first, int64_t count,
                                          EntryOrder order, Stream& stream);
absl::StatusOr<DeviceArray> ArrangeValues(const Shard& shard, const DeviceArray& listed,
                                          EntryOrder order, Stream& stream);

)
// clang-format on

}  // namespace sparsed
