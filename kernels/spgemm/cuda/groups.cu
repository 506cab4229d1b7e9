// The first and the last kernel of the symbolic phase, each with a thread for each row of A. The
// first counts a row's products, and the last writes its offset in C. A group whose rows are merged
// in registers needs no other kernel.
#include "kernels/spgemm/cuda/launch.h"
#include "kernels/spgemm/cuda/merge.cuh"

namespace sparsed::cuda::spgemm {
namespace {

// A row's product count and its longest row of B. Above kKeys, counting stops early and the values
// only mean "too large for a tile".
struct Weight {
  __device__ void Add(int run) {
    products += min(run, PatternTuning::kKeys + 1);
    longest = max(longest, run);
  }

  int products = 0;
  int longest = 0;
};

template <typename Offset>
__device__ Weight Weigh(const int32_t* a_indices, LaneRow row, RightRows<Offset> b) {
  Weight weight;
  if (row.length > PatternTuning::kKeys) return weight;
  for (int first = 0; first < row.length && weight.products <= PatternTuning::kKeys;
       first += kMaxDepth) {
#pragma unroll
    for (int i = 0; i < kMaxDepth; ++i) {
      const int run = b.Row(__ldg(a_indices + row.begin + min(first + i, row.length - 1))).length;
      if (first + i < row.length) weight.Add(run);
    }
  }
  return weight;
}

// Adds each warp's upper and lower bound on its entries in C to the counters, with one pair of
// global atomics for each block. Returns the warp's offset in the pool.
__device__ int64_t AddBounds(int most, int least, Counters* counters) {
  __shared__ int block_most;
  __shared__ int block_least;
  __shared__ int64_t block_place;
  if (threadIdx.x == 0) block_most = block_least = 0;
  if (!__syncthreads_or(most > 0)) return 0;
  int place = 0;
  if (Lane() == 0) {
    place = atomicAdd(&block_most, most);
    atomicAdd(&block_least, least);
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    block_place = FetchAdd(&counters->pool_entries, block_most);
    FetchAdd(&counters->least_entries, block_least);
  }
  __syncthreads();
  return block_place + place;
}

template <typename Offset>
__global__ void __launch_bounds__(kMergeThreads)
    WeighKernel(Rows a, RightRows<Offset> b, Groups groups, Counters* counters,
                LongRow* long_rows) {
  const LaneItem item(a.count, groups.rows_per_group);
  const LaneRow row(a, item);
  Weight weight;
  bool merged = false;
  int length = 0;
  if (__all_sync(kFullWarp, row.length <= MergeTuning::kWays)) {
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
  const bool heavy = room > PatternTuning::kKeys;
  if (item.present)
    groups.notes[item.index] = heavy ? RowNote::Heavy() : RowNote::Light(room, length);
  AddOverLanes(&counters->tasks, heavy && row.length <= kLongRow);
  AddOverLanes(&counters->least_heavy_entries, heavy ? weight.longest : 0);
  if (row.length > kLongRow) {
    long_rows[FetchAdd(&counters->long_rows, 1)] = {item.index, row.begin, row.begin + row.length};
  }

  const bool sorted = !merged && !heavy;
  const int entries = __reduce_add_sync(kFullWarp, length);
  const int64_t place =
      AddBounds(__reduce_add_sync(kFullWarp, sorted ? weight.products : 0),
                __reduce_add_sync(kFullWarp, sorted ? weight.longest : 0), counters);
  if (Lane() > 0 || !item.present) return;
  groups.entries[item.warp] = entries;
  groups.places[item.warp] = merged ? Groups::kMerged : place;
}

// Light rows are contiguous in the pool, but heavy rows lie between them in C.
__device__ void CopyLightRows(const int32_t* __restrict__ from, RowNote note, LaneRow row,
                              int32_t* __restrict__ indices) {
  constexpr int kDepth = 8;
  ForEachTile(!note.heavy(), /*follows=*/true, 0, {0}, [&](Tile tile) {
    const TileEntries entries(tile, row);
    for (int first = Lane(); first < entries.count; first += kDepth * kWarpSize) {
      int32_t columns[kDepth];
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (first + i * kWarpSize < entries.count)
          columns[i] = __ldcs(from + first + i * kWarpSize);
      }
      int32_t* to = indices + entries.first + first;
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (first + i * kWarpSize < entries.count) to[i * kWarpSize] = columns[i];
      }
    }
    from += entries.count;
  });
}

template <typename Offset>
__global__ void __launch_bounds__(kMergeThreads)
    PlaceKernel(Rows a, RightRows<Offset> b, Groups groups, const int32_t* pool, int64_t pool_end,
                Stage<int32_t> stage, OffsetsView offsets, int32_t* indices) {
  const LaneItem item(a.count, groups.rows_per_group);
  if (!__any_sync(kFullWarp, item.present)) return;
  const int64_t place = groups.places[item.warp];
  const LaneRow a_row(a, item);
  const RowNote note = item.present ? groups.notes[item.index] : RowNote::Light(0, 0);
  const int64_t end = groups.entries[item.warp] + SumThroughLane<int64_t>(note.length());
  const LaneRow row(end - note.length(), note.length());
  if (item.present) offsets.Set(item.index + 1, end);
  if (item.index == 0) offsets.Set(0, 0);

  if (place == Groups::kMerged) {
    stage.Store(indices, row, [&](int32_t* to) {
      WithMerge(a.indices, a_row, b, [&](auto merge) {
        merge.ForEachColumn([&](int32_t column, const bool*, const Offset*) { *to++ = column; });
      });
    });
  } else if (place < pool_end) {
    CopyLightRows(pool + place, note, row, indices);
  }
}

}  // namespace

absl::Status WeighRows(const Rows& a, const CsrPattern& b, const Groups& groups,
                       const DeviceCounters& counters, Stream& stream) {
  const Warps warps = {CeilDiv(a.count, groups.rows_per_group), MergeTuning::kWarpsPerBlock};
  return VisitIndex(b.offsets.dtype(), [&]<typename Offset>(Offset) {
    return Launch(WeighKernel<Offset>, warps, stream, a, RightRows<Offset>(b), groups,
                  counters.counters(), counters.long_rows());
  });
}

absl::Status PlaceRows(const Rows& a, const CsrPattern& b, const Groups& groups, const Pool& pool,
                       const CsrPattern& c, Stream& stream) {
  const Stage<int32_t> stage(Rows::Of(c), groups.rows_per_group);
  return VisitIndex(b.offsets.dtype(), [&]<typename Offset>(Offset) {
    return Launch(PlaceKernel<Offset>, stage.WarpsFor(CeilDiv(a.count, groups.rows_per_group)),
                  stream, a, RightRows<Offset>(b), groups, pool.columns.data<int32_t>(), pool.end,
                  stage, OffsetsView(c.offsets), c.indices.data<int32_t>());
  });
}

}  // namespace sparsed::cuda::spgemm
