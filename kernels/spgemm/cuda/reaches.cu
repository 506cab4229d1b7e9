// Finds the heavy rows, measures them, and cuts them into parts.
#include "kernels/spgemm/cuda/launch.h"
#include "kernels/spgemm/cuda/tile.cuh"

namespace sparsed::cuda::spgemm {
namespace {

// The warp measures its rows one after another, and each lane keeps the result for one.
__global__ void __launch_bounds__(kThreads)
    RowExtentKernel(Rows a, const Part* listed, int64_t count, int rows_per_warp, Rows b,
                    RowExtent* reaches, Counters* counters) {
  const LaneItem item(count, rows_per_warp);
  RowExtent mine = {.row = listed != nullptr && item.present ? listed[item.index].item
                                                             : int32_t(item.index)};
  const LaneRow row(a, mine.row, item.present);

  for (int lane = 0; lane < rows_per_warp; ++lane) {
    const int32_t* columns = a.indices + FromLane(row.begin, lane);
    const int length = FromLane(row.length, lane);
    RowExtent reach = {.first_column = INT32_MAX};
    for (int entry = Lane(); entry < length; entry += kWarpSize) {
      const int64_t begin = b.begins[columns[entry]];
      const int64_t end = b.ends[columns[entry]];
      if (begin == end) continue;
      reach.products += end - begin;
      reach.first_column = min(reach.first_column, b.indices[begin]);
      reach.end_column = max(reach.end_column, b.indices[end - 1] + 1);
      reach.longest = max(reach.longest, int32_t(end - begin));
    }
    reach = {SumOverLanes(reach.products), mine.row,
             __reduce_min_sync(kFullWarp, reach.first_column),
             __reduce_max_sync(kFullWarp, reach.end_column),
             __reduce_max_sync(kFullWarp, reach.longest)};
    reach.first_column = min(reach.first_column, reach.end_column);
    if (Lane() == lane) mine = reach;
  }
  mine.parts = PatternTuning::Parts(row.length, mine.products, mine.longest,
                                    mine.end_column - mine.first_column);
  if (item.present) reaches[item.index] = mine;
  AddOverLanes(&counters->parts, item.present ? mine.parts : 0);
  AddOverLanes(&counters->products, mine.products);
  AddOverLanes(&counters->least_entries, mine.longest);
}

}  // namespace

absl::StatusOr<DeviceArray> ListHeavyRows(const Rows& a, const Groups& groups, int64_t count,
                                          Stream& stream) {
  return ListParts(a.count, count, stream, [a, groups] __device__(int64_t row) -> int {
    return groups.notes[row].heavy() && a.ends[row] - a.begins[row] <= kLongRow;
  });
}

absl::StatusOr<DeviceArray> FindRowExtents(const Rows& a, const DeviceArray& listed,
                                           const CsrPattern& b, const DeviceCounters& counters,
                                           Stream& stream) {
  const int64_t count = listed.empty() ? a.count : listed.bytes() / sizeof(Part);
  const int rows_per_warp = RowsPerWarp(count / 4);
  SPARSED_ASSIGN_OR_RETURN(DeviceArray reaches, stream.AllocateScratch(count * sizeof(RowExtent)));
  SPARSED_RETURN_IF_ERROR(Launch(RowExtentKernel, {CeilDiv(count, rows_per_warp)}, stream, a,
                                 listed.data<Part>(), count, rows_per_warp, Rows::Of(b),
                                 reaches.data<RowExtent>(), counters.counters()));
  return reaches;
}

absl::StatusOr<DeviceArray> ListPartsOfRowExtents(const DeviceArray& reaches, int64_t count,
                                                  Stream& stream) {
  const RowExtent* reach = reaches.data<RowExtent>();
  return ListParts(reaches.bytes() / sizeof(RowExtent), count, stream,
                   [reach] __device__(int64_t i) { return reach[i].parts; });
}

}  // namespace sparsed::cuda::spgemm
