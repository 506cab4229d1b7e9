// Finds the heavy rows, measures them, and cuts them into tasks.
#include "kernels/spgemm/cuda/launch.h"
#include "kernels/spgemm/cuda/tile.cuh"

namespace sparsed::cuda::spgemm {
namespace {

// The warp measures its rows one after another, and each lane keeps the result for one.
__global__ void __launch_bounds__(kThreads)
    RowExtentKernel(Rows a, const Task* listed, int64_t count, int rows_per_warp, Rows b,
                    RowExtent* extents, Counters* counters) {
  const LaneItem item(count, rows_per_warp);
  RowExtent mine = {.row = listed != nullptr && item.present ? listed[item.index].item
                                                             : int32_t(item.index)};
  const LaneRow row(a, mine.row, item.present);

  for (int lane = 0; lane < rows_per_warp; ++lane) {
    const int32_t* columns = a.indices + FromLane(row.begin, lane);
    const int length = FromLane(row.length, lane);
    RowExtent extent = {.first_column = INT32_MAX};
    for (int entry = Lane(); entry < length; entry += kWarpSize) {
      const int64_t begin = b.begins[columns[entry]];
      const int64_t end = b.ends[columns[entry]];
      if (begin == end) continue;
      extent.products += end - begin;
      extent.first_column = min(extent.first_column, b.indices[begin]);
      extent.end_column = max(extent.end_column, b.indices[end - 1] + 1);
      extent.longest = max(extent.longest, int32_t(end - begin));
    }
    extent = {SumOverLanes(extent.products), mine.row,
              __reduce_min_sync(kFullWarp, extent.first_column),
              __reduce_max_sync(kFullWarp, extent.end_column),
              __reduce_max_sync(kFullWarp, extent.longest)};
    extent.first_column = min(extent.first_column, extent.end_column);
    if (Lane() == lane) mine = extent;
  }
  mine.tasks = PatternTuning::Tasks(row.length, mine.products, mine.longest,
                                    mine.end_column - mine.first_column);
  if (item.present) extents[item.index] = mine;
  AddOverLanes(&counters->tasks, item.present ? mine.tasks : 0);
  AddOverLanes(&counters->products, mine.products);
  AddOverLanes(&counters->least_entries, mine.longest);
}

}  // namespace

absl::StatusOr<DeviceArray> ListHeavyRows(const Rows& a, const Groups& groups, int64_t count,
                                          Stream& stream) {
  return ListTasks(a.count, count, stream, [a, groups] __device__(int64_t row) -> int {
    return groups.notes[row].heavy() && a.ends[row] - a.begins[row] <= kLongRow;
  });
}

absl::StatusOr<DeviceArray> FindRowExtents(const Rows& a, const DeviceArray& listed,
                                           const CsrPattern& b, const DeviceCounters& counters,
                                           Stream& stream) {
  const int64_t count = listed.empty() ? a.count : listed.bytes() / sizeof(Task);
  const int rows_per_warp = RowsPerWarp(count / 4);
  SPARSED_ASSIGN_OR_RETURN(DeviceArray extents, stream.AllocateScratch(count * sizeof(RowExtent)));
  SPARSED_RETURN_IF_ERROR(Launch(RowExtentKernel, {CeilDiv(count, rows_per_warp)}, stream, a,
                                 listed.data<Task>(), count, rows_per_warp, Rows::Of(b),
                                 extents.data<RowExtent>(), counters.counters()));
  return extents;
}

absl::StatusOr<DeviceArray> ListTasksOfRowExtents(const DeviceArray& extents, int64_t count,
                                                  Stream& stream) {
  const RowExtent* extent = extents.data<RowExtent>();
  return ListTasks(extents.bytes() / sizeof(RowExtent), count, stream,
                   [extent] __device__(int64_t i) { return extent[i].tasks; });
}

}  // namespace sparsed::cuda::spgemm
