// The first and the last kernel of the symbolic phase, each with a thread for each row of A. The
// first counts a row's products, and the last writes its offset in C. A group whose rows are merged
// in registers needs no other kernel.
#include "kernels/spgemm/cuda/merge.cuh"
#include "kernels/spgemm/cuda/pool.cuh"

namespace sparsed::cuda::spgemm {
namespace {

// A row's product count and its longest row of B. Above kLightProducts, counting stops early and
// the values only mean "too large for a tile".
struct Weight {
  __device__ void Add(int run) {
    products += min(run, PatternTuning::kLightProducts + 1);
    longest = max(longest, run);
  }

  int products = 0;
  int longest = 0;
};

template <typename Offset>
__device__ Weight Weigh(const int32_t* a_indices, LaneRow row, RightRows<Offset> b) {
  Weight weight;
  if (row.length > PatternTuning::kLightProducts) return weight;
  for (int first = 0; first < row.length && weight.products <= PatternTuning::kLightProducts;
       first += kMaxDepth) {
#pragma unroll
    for (int i = 0; i < kMaxDepth; ++i) {
      const int run = b.Row(__ldg(a_indices + row.begin + min(first + i, row.length - 1))).length;
      if (first + i < row.length) weight.Add(run);
    }
  }
  return weight;
}

template <typename Offset>
__global__ void __launch_bounds__(kLargeBlockThreads)
    WeighKernel(PatternView a, RightRows<Offset> b, Groups groups, PatternCounters* counters) {
  const LaneItem item(a.rows, groups.rows_per_group);
  const LaneRow row(a, item);
  Weight weight;
  bool merged = false;
  int length = 0;
  const bool short_rows = __all_sync(kFullWarp, row.length <= MergeTuning::kWays);
  if (__syncthreads_count(short_rows) >= MergeTuning::kLeastShortWarps * kWarpSize && short_rows) {
    WithMerge(a.indices, row, b, [&]<int kWays>(RowMerge<kWays, Offset> merge) {
#pragma unroll
      for (int way = 0; way < kWays; ++way) weight.Add(merge.LengthOf(way));
      const int most = __reduce_max_sync(kFullWarp, weight.products);
      merged = most <= MergeTuning::kProducts &&
               most * kWays * groups.rows_per_group <=
                   MergeTuning::kStepsPerProduct * __reduce_add_sync(kFullWarp, weight.products);
      if (merged) merge.ForEachColumn([&](int32_t, const bool*, const Offset*) { ++length; });
    });
  } else {
    weight = Weigh(a.indices, row, b);
  }

  const int room = max(weight.products, row.length);
  const bool heavy = room > PatternTuning::kLightProducts;
  if (item.present)
    groups.notes[item.index] = heavy ? RowNote::Heavy() : RowNote::Light(room, length);
  const int entries = __reduce_add_sync(kFullWarp, length);
  if (Lane() == 0 && item.present) {
    groups.entries[item.warp] = entries;
    groups.kept[item.warp] = {merged ? PoolLink::kMerged : 0};
  }
  const bool sorted = !merged && !heavy && weight.products > 0;
  if (!__syncthreads_or(sorted || heavy)) return;
  AddOverBlock(
      {{&counters->most_light_words, sorted ? weight.products + PoolLink::kWords : 0},
       {&counters->least_light_entries, sorted ? weight.longest : 0},
       {&counters->rough_heavy_entries, heavy ? weight.longest : 0},
       {&counters->chunks, heavy ? CeilDiv(row.length, PatternTuning::kChunkEntries) : 0}});
}

template <typename Offset>
__global__ void __launch_bounds__(kLargeBlockThreads)
    PlaceKernel(PatternView a, RightRows<Offset> b, Groups groups, Pool pool, Stage<int32_t> stage,
                PatternView c) {
  const LaneItem item(a.rows, groups.rows_per_group);
  if (!__any_sync(kFullWarp, item.present)) return;
  const PoolLink kept = groups.kept[item.warp];
  const LaneRow a_row(a, item);
  const RowNote note = item.present ? groups.notes[item.index] : RowNote::Light(0, 0);
  const int64_t end = groups.entries[item.warp] + SumThroughLane<int64_t>(note.length());
  const LaneRow row(end - note.length(), note.length());
  if (item.present) c.SetOffset(item.index + 1, end);
  if (item.index == 0) c.SetOffset(0, 0);

  if (kept.place == PoolLink::kMerged) {
    stage.Store(c.indices, row, [&](int32_t* to) {
      WithMerge(a.indices, a_row, b, [&](auto merge) {
        merge.ForEachColumn([&](int32_t column, const bool*, const Offset*) { *to++ = column; });
      });
    });
  } else if (pool.Holds(kept)) {
    CopyFromPool(pool, kept, [&](int lane) { return c.indices + FromLane(row.begin, lane); });
  }
}

}  // namespace

absl::Status WeighRows(const SymbolicJob& job, Stream& stream) {
  return VisitIndex(job.b.offsets.dtype(), [&]<typename Offset>(Offset) {
    return Launch(WeighKernel<Offset>, {job.groups.count, kWarpsPerLargeBlock}, stream, job.a,
                  RightRows<Offset>(job.b), job.groups, job.counters);
  });
}

absl::Status PlaceRows(const SymbolicJob& job, Pool pool, const CsrPattern& c, Stream& stream) {
  const Stage<int32_t> stage(c, job.groups.rows_per_group);
  return VisitIndex(job.b.offsets.dtype(), [&]<typename Offset>(Offset) {
    return Launch(PlaceKernel<Offset>, stage.WarpsFor(job.groups.count), stream, job.a,
                  RightRows<Offset>(job.b), job.groups, pool, stage, PatternView(c));
  });
}

}  // namespace sparsed::cuda::spgemm
