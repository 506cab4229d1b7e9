// What is done to heavy rows a chunk of A's entries at a time, so that many warps share a long one:
// measuring them, and marking the bitmaps of those that are spread.
#include "kernels/spgemm/cuda/expand.cuh"
#include "kernels/spgemm/cuda/keys.cuh"
#include "kernels/spgemm/cuda/symbolic.h"

namespace sparsed::cuda::spgemm {
namespace {

__device__ Entries EntriesOf(const Chunk& chunk, const PatternView& a) {
  const int64_t first = a.Offset(chunk.row) + int64_t{chunk.number} * PatternTuning::kChunkEntries;
  const int64_t left = a.Offset(chunk.row + 1) - first;
  return {a.indices + first, unsigned(min(left, int64_t{PatternTuning::kChunkEntries}))};
}

// A warp measures a chunk, and adds that to its row's first one.
template <typename Offset>
__global__ void __launch_bounds__(kLargeBlockThreads)
    MeasureKernel(PatternView a, RightRows<Offset> b, Chunk* chunks,
                  const PatternCounters* counters) {
  const int64_t index = WarpInGrid();
  if (index >= counters->chunks) return;
  Chunk& chunk = chunks[index];
  const Entries entries = EntriesOf(chunk, a);
  Chunk seen{};
  for (unsigned first = Lane(); first < entries.count; first += kMaxDepth * kWarpSize) {
    Run<Offset> runs[kMaxDepth];
#pragma unroll
    for (int i = 0; i < kMaxDepth; ++i) {
      const unsigned entry = first + i * kWarpSize;
      if (entry < entries.count) runs[i] = b.Row(__ldg(entries.columns + entry));
    }
#pragma unroll
    for (const Run<Offset>& run : runs) {
      const bool any = run.length > 0;
      seen.products += run.length;
      seen.first_column = min(seen.first_column, any ? b.Column(run.first) : INT32_MAX);
      seen.end_column = max(seen.end_column, any ? b.Column(run.first + run.length - 1) + 1 : 0);
      seen.longest = max(seen.longest, run.length);
    }
  }
  seen.products = SumOverLanes(seen.products);
  seen.first_column = __reduce_min_sync(kFullWarp, seen.first_column);
  seen.end_column = __reduce_max_sync(kFullWarp, seen.end_column);
  seen.longest = __reduce_max_sync(kFullWarp, seen.longest);
  if (Lane() > 0) return;
  chunk.shares = min(CeilDiv(seen.products, PatternTuning::kProductsPerShare),
                     int64_t{PatternTuning::kMaxShares});
  Chunk& row = chunks[index - chunk.number];
  FetchAdd(&row.products, seen.products);
  atomicMin(&row.first_column, seen.first_column);
  atomicMax(&row.end_column, seen.end_column);
  atomicMax(&row.longest, seen.longest);
}

// A thread decides whether a row is spread, and cuts it into ranges.
__global__ void __launch_bounds__(kLargeBlockThreads)
    PlanKernel(PatternView a, int64_t a_entries, Chunk* chunks, int64_t bitmap_room,
               PatternCounters* counters) {
  const int64_t index = WarpInGrid() * kWarpSize + Lane();
  PatternCounters::Heavy mine{};
  PatternCounters::Heavy& all = counters->heavy;
  if (index < counters->chunks && chunks[index].products > 0) {
    Chunk& row = chunks[index];
    const int a_length = a.Length(row.row);
    const int span = row.end_column - row.first_column;
    if (PatternTuning::Spreads(a_length, a_entries, row.products, span)) {
      const int64_t words = CeilDiv(span, 32);
      const int64_t place = FetchAdd(&all.bitmap_words, words);
      if (place + words <= bitmap_room) {
        row.bitmap = place;
        mine.most_shares = CeilDiv(a_length, PatternTuning::kChunkEntries) +
                           row.products / PatternTuning::kProductsPerShare;
      }
    }
    mine.ranges = row.ranges =
        row.bitmap == Chunk::kNoBitmap
            ? PatternTuning::Ranges(a_length, row.products, row.longest, span)
            : PatternTuning::RangesIfSpread(row.products, span);
    mine.products = row.products;
    mine.least_entries = row.longest;
    const int64_t most_entries = min(row.products, int64_t{span});
    mine.most_words = most_entries + PoolLink::kWords * (row.ranges + most_entries / 64);
  }
  AddOverBlock({{&all.products, mine.products},
                {&all.least_entries, mine.least_entries},
                {&all.most_words, mine.most_words},
                {&all.ranges, mine.ranges},
                {&all.most_shares, mine.most_shares}});
}

// One warp's part of a chunk's products: the same fraction of each run.
struct Share {
  int32_t chunk;
  int32_t number;
};

template <typename Offset>
__global__ void __launch_bounds__(kThreads)
    MarkKernel(PatternView a, RightRows<Offset> b, const Chunk* chunks, const Share* shares,
               const PatternCounters* counters, uint32_t* bitmaps) {
  struct Memory {
    RecentKeys recent;
    Source<Offset, NoTag> sources[kWarpSize];
  };
  Memory& memory = WarpMemory<Memory>();
  if (WarpInGrid() >= counters->listed_shares) return;
  const Share share = shares[WarpInGrid()];
  const Chunk chunk = chunks[share.chunk];
  const Chunk row = chunks[share.chunk - chunk.number];
  uint32_t* const words = bitmaps + row.bitmap;
  memory.recent.Clear();

  const auto describe = [&](int, Run<Offset> run, NoTag) -> Run<Offset> {
    const unsigned length = run.length;
    const unsigned each = (length + chunk.shares - 1) / chunk.shares;
    const unsigned skipped = min(share.number * each, length);
    return {run.first + int(skipped), int(min(each, length - skipped))};
  };
  // Atomics on one word take turns, so a column is set only if neither the warp nor the word has
  // it.
  const auto mark = [&]<int kDepth>(auto(&products)[kDepth]) {
    uint32_t bits[kDepth];
    uint32_t found[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) bits[i] = b.Column(products[i].entry) - row.first_column;
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      found[i] = memory.recent.IsNew(bits[i]) ? __ldcg(words + bits[i] / 32) : UINT32_MAX;
    }
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const uint32_t bit = 1u << bits[i] % 32;
      if ((found[i] & bit) == 0) atomicOr(words + bits[i] / 32, bit);
    }
    return true;
  };
  ForEachProduct(EntriesOf(chunk, a), b, memory.sources, describe, mark);
}

}  // namespace

absl::StatusOr<DeviceArray> MeasureHeavyRows(const SymbolicJob& job, int64_t most,
                                             int64_t bitmap_room, Stream& stream) {
  SPARSED_ASSIGN_OR_RETURN(DeviceArray memory, stream.AllocateScratch(most * sizeof(Chunk)));
  Chunk* const chunks = memory.data<Chunk>();
  SPARSED_RETURN_IF_ERROR(ListTasks(
      job.a.rows, &job.counters->heavy.listed_chunks, stream,
      [a = job.a, notes = job.groups.notes] __device__(int64_t row) {
        return notes[row].heavy() ? CeilDiv(a.Length(row), PatternTuning::kChunkEntries) : 0;
      },
      [chunks] __device__(int64_t place, int64_t row, int32_t number) {
        chunks[place] = {static_cast<int32_t>(row), number};
      }));
  SPARSED_RETURN_IF_ERROR(VisitIndex(job.b.offsets.dtype(), [&]<typename Offset>(Offset) {
    return Launch(MeasureKernel<Offset>, {most, kWarpsPerLargeBlock}, stream, job.a,
                  RightRows<Offset>(job.b), chunks, job.counters);
  }));
  SPARSED_RETURN_IF_ERROR(Launch(PlanKernel, {CeilDiv(most, kWarpSize), kWarpsPerLargeBlock},
                                 stream, job.a, job.a.entries(), chunks, bitmap_room,
                                 job.counters));
  return memory;
}

absl::Status MarkSpreadRows(const SymbolicJob& job, const HeavyRows& heavy, int64_t most_shares,
                            Stream& stream) {
  SPARSED_RETURN_IF_ERROR(stream.Zero(heavy.bitmaps.data(), heavy.bitmaps.bytes()));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory,
                           stream.AllocateScratch(most_shares * sizeof(Share)));
  const Chunk* const chunks = heavy.chunks.data<Chunk>();
  Share* const shares = memory.data<Share>();
  SPARSED_RETURN_IF_ERROR(ListTasks(
      heavy.chunk_count, &job.counters->listed_shares, stream,
      [chunks] __device__(int64_t i) {
        return chunks[i - chunks[i].number].bitmap == Chunk::kNoBitmap ? 0 : chunks[i].shares;
      },
      [shares] __device__(int64_t place, int64_t chunk, int32_t number) {
        shares[place] = {static_cast<int32_t>(chunk), number};
      }));
  return VisitIndex(job.b.offsets.dtype(), [&]<typename Offset>(Offset) {
    return Launch(MarkKernel<Offset>, {most_shares}, stream, job.a, RightRows<Offset>(job.b),
                  chunks, shares, job.counters, heavy.bitmaps.data<uint32_t>());
  });
}

}  // namespace sparsed::cuda::spgemm
