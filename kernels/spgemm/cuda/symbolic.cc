// The symbolic phase, as a list of launches.
#include "kernels/spgemm/cuda/symbolic.h"

#include <algorithm>

#include "kernels/core/status.h"
#include "kernels/primitives/cuda/scan.h"
#include "kernels/spgemm/cuda/spgemm.h"
#include "kernels/spgemm/cuda/tuning.h"

namespace sparsed::cuda {
namespace spgemm {
namespace {

// Lays the job's arrays out in `memory`, which it allocates.
absl::StatusOr<SymbolicJob> StartJob(const CsrPattern& a, const CsrPattern& b, DeviceArray& memory,
                                     Stream& stream) {
  Groups groups{.rows_per_group = RowsPerWarp(a.rows)};
  groups.count = CeilDiv(a.rows, groups.rows_per_group);
  SPARSED_ASSIGN_OR_RETURN(
      memory, stream.AllocateScratch(groups.count * (sizeof(int64_t) + sizeof(PoolLink)) +
                                     sizeof(PatternCounters) + a.rows * sizeof(RowNote)));
  groups.entries = memory.data<int64_t>();
  auto* counters = reinterpret_cast<PatternCounters*>(groups.entries + groups.count);
  groups.kept = reinterpret_cast<PoolLink*>(counters + 1);
  groups.notes = reinterpret_cast<RowNote*>(groups.kept + groups.count);
  SPARSED_RETURN_IF_ERROR(stream.Zero(counters, sizeof(PatternCounters)));
  return SymbolicJob{PatternView(a), b, groups, counters};
}

// Waits for the stream.
absl::Status Read(const SymbolicJob& job, PatternCounters& counted, Stream& stream) {
  return stream.CopyToHost(&counted, job.counters, sizeof(counted));
}

// What only saves time takes at most a quarter of the free memory.
int64_t SpareWords(int64_t wanted, Stream& stream) {
  return stream.device().budget().Room(16 * wanted) / 16;
}

// Weighs all rows and measures the heavy ones, into `counted`.
absl::StatusOr<HeavyRows> Survey(const SymbolicJob& job, PatternCounters& counted, SizeCheck check,
                                 Stream& stream) {
  SPARSED_RETURN_IF_ERROR(WeighRows(job, stream));
  // Where room for every row is cheap, the host need not wait to learn how many are heavy.
  int64_t most_chunks = job.a.rows + job.a.entries() / PatternTuning::kChunkEntries;
  if (job.a.entries() < PatternTuning::kEntriesPerRecord * job.a.rows) {
    SPARSED_RETURN_IF_ERROR(Read(job, counted, stream));
    SPARSED_RETURN_IF_ERROR(check({0, counted.least_light_entries + counted.rough_heavy_entries}));
    most_chunks = counted.chunks;
  }
  HeavyRows heavy;
  if (most_chunks == 0) return heavy;

  const int64_t most_spread_rows = job.a.entries() / PatternTuning::kChunkEntries;
  int64_t room = SpareWords(
      std::min<int64_t>(most_spread_rows * CeilDiv(job.b.columns, 32), INT32_MAX), stream);
  while (true) {
    SPARSED_ASSIGN_OR_RETURN(heavy.chunks, MeasureHeavyRows(job, most_chunks, room, stream));
    SPARSED_RETURN_IF_ERROR(Read(job, counted, stream));
    SPARSED_RETURN_IF_ERROR(
        check({counted.heavy.products, counted.least_light_entries + counted.heavy.least_entries}));
    absl::StatusOr<DeviceArray> bitmaps =
        stream.Allocate(DType::kI32, std::min(counted.heavy.bitmap_words, room));
    if (bitmaps.ok()) {
      heavy.bitmaps = *std::move(bitmaps);
      break;
    }
    room = 0;  // Others have taken it meanwhile.
    SPARSED_RETURN_IF_ERROR(stream.Zero(&job.counters->heavy, sizeof(counted.heavy)));
  }
  heavy.chunk_count = counted.chunks;
  heavy.range_count = counted.heavy.ranges;
  SPARSED_ASSIGN_OR_RETURN(heavy.ranges, stream.AllocateScratch(heavy.range_count * sizeof(Range)));
  return heavy;
}

// Empty if there is no memory for it.
DeviceArray AllocatePool(const PatternCounters& counted, Stream& stream) {
  const int64_t least = counted.least_light_entries + counted.heavy.least_entries;
  const int64_t wanted = std::min<int64_t>({counted.most_light_words + counted.heavy.most_words,
                                            PatternTuning::PoolWords(least), INT32_MAX});
  return stream.Allocate(DType::kI32, SpareWords(wanted, stream)).value_or(DeviceArray());
}

absl::StatusOr<CsrPattern> FindPattern(const CsrPattern& a, const CsrPattern& b, SizeCheck check,
                                       Stream& stream) {
  DeviceArray memory;
  SPARSED_ASSIGN_OR_RETURN(const SymbolicJob job, StartJob(a, b, memory, stream));
  PatternCounters counted{};
  SPARSED_ASSIGN_OR_RETURN(HeavyRows heavy, Survey(job, counted, check, stream));
  const bool any_sorted = counted.most_light_words > 0;

  if (counted.heavy.most_shares > 0) {
    SPARSED_RETURN_IF_ERROR(MarkSpreadRows(job, heavy, counted.heavy.most_shares, stream));
  }
  DeviceArray pool_memory = AllocatePool(counted, stream);
  Pool pool{pool_memory.data<int32_t>(), static_cast<int32_t>(pool_memory.size())};
  SPARSED_RETURN_IF_ERROR(CountHeavyRows(job, heavy, pool, stream));
  if (any_sorted) SPARSED_RETURN_IF_ERROR(CountLightRows(job, pool, stream));
  SPARSED_RETURN_IF_ERROR(ExclusiveSum(job.groups.entries, job.groups.count + 1, stream));
  SPARSED_RETURN_IF_ERROR(Read(job, counted, stream));

  const ProductSize size{counted.heavy.products, counted.entries, /*exact=*/true};
  if (!check(size).ok()) {
    pool_memory = heavy.bitmaps = {};
    pool = {};
    SPARSED_RETURN_IF_ERROR(check(size));
  }
  CsrPattern c{a.rows, b.columns};
  SPARSED_ASSIGN_OR_RETURN(c.offsets, stream.Allocate(IndexTypeFor(size.entries), a.rows + 1));
  SPARSED_ASSIGN_OR_RETURN(c.indices, stream.Allocate(DType::kI32, size.entries));
  SPARSED_RETURN_IF_ERROR(PlaceRows(job, pool, c, stream));
  SPARSED_RETURN_IF_ERROR(PlaceHeavyRows(heavy, pool, c, stream));
  if (counted.pool_words > pool.capacity) {
    if (any_sorted) SPARSED_RETURN_IF_ERROR(RedoLightRows(job, pool, c, stream));
    SPARSED_RETURN_IF_ERROR(RedoHeavyRows(job, heavy, pool, c, stream));
  }
  return c;
}

}  // namespace
}  // namespace spgemm

absl::StatusOr<CsrPattern> SpgemmPattern(const CsrPattern& a, const CsrPattern& b, SizeCheck check,
                                         Stream& stream) {
  return spgemm::FindPattern(a, b, check, stream);
}

}  // namespace sparsed::cuda
