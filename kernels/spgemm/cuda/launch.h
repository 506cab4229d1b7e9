// The kernels of the product. spgemm.cc runs them in order.
#pragma once

#include "kernels/spgemm/cuda/rows.h"

namespace sparsed::cuda::spgemm {

// What the symbolic phase knows of a row. It is light if its products and its entries in A each fit
// a tile, and otherwise heavy.
struct RowNote {
  SPARSED_HOST_DEVICE static RowNote Light(int weight, int length) {
    return {weight << 16 | length};
  }
  SPARSED_HOST_DEVICE static RowNote Heavy() { return {INT32_MIN}; }

  SPARSED_HOST_DEVICE bool heavy() const { return bits < 0; }
  // The room that a light row takes in a tile.
  SPARSED_HOST_DEVICE int weight() const { return heavy() ? 0 : bits >> 16; }
  // The row's length in C. Kernels that count it add straight to `bits`.
  SPARSED_HOST_DEVICE int length() const { return bits & (heavy() ? INT32_MAX : 0xffff); }

  int32_t bits;
};

// A warp takes a group of neighbouring rows. It merges them if all are very short, and otherwise
// packs the light ones into tiles.
struct Groups {
  static constexpr int64_t kMerged = -1;

  int rows_per_group;
  RowNote* notes;
  // For each group and one more: its entries in C, and later the entries before it.
  int64_t* entries;
  // For each group: kMerged, or where its light rows start in a pool that had room for all.
  int64_t* places;
};

// Keeps the columns of light rows from when they are counted until C has room for them, which saves
// sorting them twice. It holds the groups whose place is below `end`, which may be none.
struct Pool {
  DeviceArray columns;
  int64_t end = 0;
};

// The heavy rows that are not long, each cut into ranges of columns.
struct HeavyRows {
  DeviceArray extents;  // Of RowExtent.
  DeviceArray tasks;    // Of Task, whose item is an extent. A row's tasks are in order.
  DeviceArray lengths;  // The entries of C in each task.
};

// Classifies the rows and fills `groups`, where only merged rows get their lengths yet. Adds to
// `counters` the bounds on the other light rows' entries, and a task for each heavy row that is not
// long. Lists the long rows.
absl::Status WeighRows(const Rows& a, const CsrPattern& b, const Groups& groups,
                       const DeviceCounters& counters, Stream& stream);

// Adds the lengths of the light rows that are not merged to `groups`, and fills the pool.
absl::Status CountLightRows(const Rows& a, const CsrPattern& b, const Groups& groups,
                            const Pool& pool, Stream& stream);

// Writes all of C's offsets, and the columns of the rows that are merged or in the pool.
absl::Status PlaceRows(const Rows& a, const CsrPattern& b, const Groups& groups, const Pool& pool,
                       const CsrPattern& c, Stream& stream);

// Writes the columns of the other light rows.
absl::Status FillLightRows(const Rows& a, const CsrPattern& b, const Groups& groups,
                           const Pool& pool, const CsrPattern& c, Stream& stream);

// One Task for each of the `count` heavy rows that are not long.
absl::StatusOr<DeviceArray> ListHeavyRows(const Rows& a, const Groups& groups, int64_t count,
                                          Stream& stream);

// The RowExtent of each row in `listed`, or of all rows if that is empty. Counts their tasks,
// products and least entries.
absl::StatusOr<DeviceArray> FindRowExtents(const Rows& a, const DeviceArray& listed,
                                           const CsrPattern& b, const DeviceCounters& counters,
                                           Stream& stream);

absl::StatusOr<DeviceArray> ListTasksOfRowExtents(const DeviceArray& extents, int64_t count,
                                                  Stream& stream);

// Sets `heavy.lengths`, and adds them to `groups`.
absl::Status CountHeavyRows(const Rows& a, const CsrPattern& b, const HeavyRows& heavy,
                            const Groups& groups, Stream& stream);
absl::Status FillHeavyRows(const Rows& a, const CsrPattern& b, const HeavyRows& heavy,
                           const CsrPattern& c, Stream& stream);

// Rows of C that were found apart from the rest: row i of `pattern` is row `rows[i]` of C.
struct FoundRows {
  DeviceArray rows;  // i32.
  CsrPattern pattern;
};
absl::Status CountFoundRows(const FoundRows& found, const Groups& groups, Stream& stream);
absl::Status FillFoundRows(const FoundRows& found, const CsrPattern& c, Stream& stream);

// The operands of the numeric phase, which computes the values of A * B on the rows `c`.
struct NumericJob {
  Rows a;
  DeviceArray a_values;
  Csr b;
  Rows c;
  DeviceArray c_values;
  Target target;
  // Whether each sum goes on from the value that C holds, and not from zero. No row is long then.
  bool resume = false;
};

// Whether SumMerged can take this job, and is likely to be the faster way. May wait.
absl::StatusOr<bool> SuitsMerging(const NumericJob& job, Stream& stream);

// Sums each group of 32 rows that are all very short, and notes if others are left.
absl::Status SumMerged(const NumericJob& job, const DeviceCounters& counters, Stream& stream);

// Sums the rows that fit tiles, except those that SumMerged has done if `merged`. Counts the other
// rows' windows as tasks, and lists the long rows.
absl::Status SumTiles(const NumericJob& job, bool merged, const DeviceCounters& counters,
                      Stream& stream);
absl::Status SumWindows(const NumericJob& job, int64_t count, Stream& stream);

}  // namespace sparsed::cuda::spgemm
