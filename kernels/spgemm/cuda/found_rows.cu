// Puts rows that were found apart from the rest into their places in C.
#include "kernels/spgemm/cuda/launch.h"
#include "kernels/spgemm/cuda/warp.cuh"

namespace sparsed::cuda::spgemm {

absl::Status CountFoundRows(const FoundRows& found, const Groups& groups, Stream& stream) {
  const int32_t* rows = found.rows.data<int32_t>();
  const Rows from = Rows::Of(found.pattern);
  return ForEach(from.count, stream, [rows, from, groups] __device__(int64_t i) {
    const int64_t length = from.ends[i] - from.begins[i];
    groups.notes[rows[i]].bits += static_cast<int32_t>(length);
    FetchAdd(&groups.entries[rows[i] / groups.rows_per_group], length);
  });
}

absl::Status FillFoundRows(const FoundRows& found, const CsrPattern& c, Stream& stream) {
  const int32_t* rows = found.rows.data<int32_t>();
  const Rows from = Rows::Of(found.pattern);
  const OffsetsView offsets(c.offsets);
  int32_t* indices = c.indices.data<int32_t>();
  return ForEach(from.entries, stream, [=] __device__(int64_t entry) {
    const int64_t i =
        PartitionPoint(from.count, [&](int64_t at) { return from.ends[at] <= entry; });
    indices[offsets[rows[i]] + entry - from.begins[i]] = from.indices[entry];
  });
}

}  // namespace sparsed::cuda::spgemm
