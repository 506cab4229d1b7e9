#include "kernels/spgemm/cuda/spgemm.h"

#include <algorithm>
#include <vector>

#include "kernels/core/status.h"
#include "kernels/primitives/cuda/scan.h"
#include "kernels/spgemm/cuda/long_rows.h"
#include "kernels/spgemm/cuda/phases.h"
#include "kernels/spgemm/cuda/tuning.h"

namespace sparsed::cuda {
namespace spgemm {
namespace {

// Adds the rows' bounds to `size`.
absl::StatusOr<HeavyRows> CutHeavyRows(const Rows& a, const CsrPattern& b, const Groups& groups,
                                       int64_t count, ProductSize& size, SizeCheck check,
                                       Stream& stream) {
  HeavyRows heavy;
  if (count == 0) return heavy;
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray listed, ListHeavyRows(a, groups, count, stream));
  SPARSED_ASSIGN_OR_RETURN(const DeviceCounters counters, DeviceCounters::Create(0, stream));
  SPARSED_ASSIGN_OR_RETURN(heavy.extents, FindRowExtents(a, listed, b, counters, stream));
  SPARSED_ASSIGN_OR_RETURN(const Counters found, counters.Read(stream));
  size.products += found.products;
  size.entries += found.least_entries;
  SPARSED_RETURN_IF_ERROR(check(size));
  SPARSED_ASSIGN_OR_RETURN(heavy.tasks, ListTasksOfRowExtents(heavy.extents, found.tasks, stream));
  SPARSED_ASSIGN_OR_RETURN(heavy.lengths, stream.Allocate(DType::kI32, found.tasks));
  return heavy;
}

// The pool only saves time, so it takes little of the free memory, and none if that fails.
Pool AllocatePool(const Counters& counters, Stream& stream) {
  constexpr int64_t kLargestGroup = 32 * PatternTuning::kKeys;
  const int64_t wanted =
      std::min(counters.pool_entries, PatternTuning::PoolEntries(counters.least_entries));
  const int64_t entries = stream.device().budget().Room(16 * wanted) / 16;
  absl::StatusOr<DeviceArray> columns = stream.Allocate(DType::kI32, entries);
  if (!columns.ok()) return {};
  return {*std::move(columns),
          entries == counters.pool_entries ? entries + 1 : entries - kLargestGroup};
}

}  // namespace

absl::StatusOr<CsrPattern> FindPattern(const Rows& a, const CsrPattern& b, SizeCheck check,
                                       Stream& stream) {
  const int rows_per_group = RowsPerWarp(a.count);
  const int64_t group_count = CeilDiv(a.count, rows_per_group);
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray notes, stream.Allocate(DType::kI32, a.count));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray per_group,
                           stream.Allocate(DType::kI64, 2 * group_count + 1));
  const Groups groups{rows_per_group, notes.data<RowNote>(), per_group.data<int64_t>(),
                      per_group.data<int64_t>() + group_count + 1};
  SPARSED_ASSIGN_OR_RETURN(const DeviceCounters counters,
                           DeviceCounters::Create(a.entries / kLongRow, stream));
  SPARSED_RETURN_IF_ERROR(WeighRows(a, b, groups, counters, stream));
  SPARSED_ASSIGN_OR_RETURN(const Counters left, counters.Read(stream));

  SPARSED_ASSIGN_OR_RETURN(const LongRows long_rows,
                           LongRows::Cut(a, b, counters.long_rows(), left.long_rows, stream));
  ProductSize size = long_rows.LeastSize();
  size.entries += left.least_entries;
  SPARSED_RETURN_IF_ERROR(check({size.products, size.entries + left.least_heavy_entries}));
  SPARSED_ASSIGN_OR_RETURN(const HeavyRows heavy,
                           CutHeavyRows(a, b, groups, left.tasks, size, check, stream));
  SPARSED_RETURN_IF_ERROR(CountHeavyRows(a, b, heavy, groups, stream));
  SPARSED_ASSIGN_OR_RETURN(const std::vector<FoundRows> found, long_rows.Pattern(check, stream));
  for (const FoundRows& rows : found) SPARSED_RETURN_IF_ERROR(CountFoundRows(rows, groups, stream));
  Pool pool = AllocatePool(left, stream);
  if (left.pool_entries > 0) SPARSED_RETURN_IF_ERROR(CountLightRows(a, b, groups, pool, stream));

  SPARSED_RETURN_IF_ERROR(ExclusiveSum(groups.entries, group_count + 1, stream));
  SPARSED_ASSIGN_OR_RETURN(size.entries, stream.ReadIndex(per_group, group_count));
  size.exact = true;
  if (!check(size).ok()) {
    pool = {};
    SPARSED_RETURN_IF_ERROR(check(size));
  }

  CsrPattern c{a.count, b.columns};
  SPARSED_ASSIGN_OR_RETURN(c.offsets, stream.Allocate(IndexTypeFor(size.entries), a.count + 1));
  SPARSED_ASSIGN_OR_RETURN(c.indices, stream.Allocate(DType::kI32, size.entries));
  SPARSED_RETURN_IF_ERROR(PlaceRows(a, b, groups, pool, c, stream));
  if (pool.end < left.pool_entries) {
    SPARSED_RETURN_IF_ERROR(FillLightRows(a, b, groups, pool, c, stream));
  }
  SPARSED_RETURN_IF_ERROR(FillHeavyRows(a, b, heavy, c, stream));
  for (const FoundRows& rows : found) SPARSED_RETURN_IF_ERROR(FillFoundRows(rows, c, stream));
  return c;
}

absl::Status FindValues(const NumericJob& job, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(const DeviceCounters counters,
                           DeviceCounters::Create(job.a.entries / kLongRow, stream));
  SPARSED_ASSIGN_OR_RETURN(const bool merged, SuitsMerging(job, stream));
  if (merged) {
    SPARSED_RETURN_IF_ERROR(SumMerged(job, counters, stream));
    SPARSED_ASSIGN_OR_RETURN(const Counters left, counters.Read(stream));
    if (!left.any_unmerged) return absl::OkStatus();
  }
  SPARSED_RETURN_IF_ERROR(SumTiles(job, merged, counters, stream));
  SPARSED_ASSIGN_OR_RETURN(const Counters left, counters.Read(stream));
  SPARSED_ASSIGN_OR_RETURN(
      const LongRows long_rows,
      LongRows::Cut(job.a, job.b.pattern, counters.long_rows(), left.long_rows, stream));
  SPARSED_RETURN_IF_ERROR(long_rows.Sum(job, stream));
  return left.tasks > 0 ? SumWindows(job, left.tasks, stream) : absl::OkStatus();
}

}  // namespace spgemm

using spgemm::Rows;

absl::StatusOr<CsrPattern> SpgemmPattern(const CsrPattern& a, const CsrPattern& b, SizeCheck check,
                                         Stream& stream) {
  return spgemm::FindPattern(Rows::Of(a), b, check, stream);
}

absl::Status SpgemmValues(const Csr& a, const Csr& b, const Csr& c, Target target, Stream& stream) {
  return spgemm::FindValues(
      {Rows::Of(a.pattern), a.values, b, Rows::Of(c.pattern), c.values, target}, stream);
}

}  // namespace sparsed::cuda
