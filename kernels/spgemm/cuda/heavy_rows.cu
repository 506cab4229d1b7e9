// The pattern of heavy rows. A warp takes a range of one row's columns, and works through it in
// windows. A narrow window is a bitmap, which yields its columns in order. A wide one is a hash set
// whose keys are then sorted; if they prove too many, the warp tries a narrower window. A spread
// row's bitmap is marked already, and is only read here.
#include "kernels/spgemm/cuda/expand.cuh"
#include "kernels/spgemm/cuda/keys.cuh"
#include "kernels/spgemm/cuda/pool.cuh"

namespace sparsed::cuda::spgemm {
namespace {

constexpr int kKeys = PatternTuning::kKeys;
constexpr int kBitmapColumns = PatternTuning::kBitmapColumns;
constexpr int kTooMany = -1;

// Open addressing in PatternTuning::kWords words that start as kNoKey. True if the key is new.
__device__ bool InsertKey(uint32_t* words, uint32_t key) {
  constexpr uint32_t kWords = PatternTuning::kWords;
  for (uint32_t slot = __umulhi(key * kGoldenRatio, kWords);; slot = (slot + 1) % kWords) {
    uint32_t found = *static_cast<volatile uint32_t*>(words + slot);
    if (found == kNoKey) found = atomicCAS(words + slot, kNoKey, key);
    if (found == kNoKey || found == key) return found == kNoKey;
  }
}

// Finds the distinct columns in windows of one row, and writes them to an Outlet.
template <typename Offset>
class RowWindows {
 public:
  // `marked` is the row's bitmap if it is spread, and otherwise null.
  __device__ RowWindows(Entries entries, RightRows<Offset> b, const Chunk& row,
                        const uint32_t* marked, Outlet& outlet)
      : entries_(entries), b_(b), row_(row), marked_(marked), outlet_(outlet) {}

  // Returns how many there are in [low, end).
  __device__ int Find(int32_t low, int32_t end) {
    int found = 0;
    for (int64_t width = end - low; low < end;) {
      const auto high = static_cast<int32_t>(min(low + width, int64_t{end}));
      const int count =
          high - low <= kBitmapColumns ? ByBitmap(low, high, found) : ByHashing(low, high, found);
      if (count == kTooMany) {
        width = max((high - low) / 4, kBitmapColumns);
        continue;
      }
      found += count;
      low = high;
      if (count < kKeys / 4) width *= 4;
    }
    return found;
  }

 private:
  struct Memory {
    alignas(16) uint32_t words[PatternTuning::kWords];
    Source<Offset, NoTag> sources[kWarpSize];
    union {
      KeyList keys;
      uint16_t bits[kWarpSize * 32];
    };
  };

  // Calls use(column) on all lanes for 32 products at a time, while go_on() holds. Each run is cut
  // to `longest` entries.
  template <typename Use, typename GoOn>
  __device__ bool ForEachColumn(int32_t low, int32_t high, int longest, Use use, GoOn go_on) {
    const bool whole = low == row_.first_column && high == row_.end_column;
    const auto describe = [&](int, Run<Offset> run, NoTag) {
      if (!whole) run = b_.Within(run, low, high);
      run.length = min(run.length, longest);
      return run;
    };
    return ForEachProduct(entries_, b_, memory_.sources, describe,
                          [&]<int kDepth>(auto(&products)[kDepth]) {
                            int32_t columns[kDepth];
#pragma unroll
                            for (int i = 0; i < kDepth; ++i) {
                              columns[i] = b_.Column(products[i].entry);
                            }
#pragma unroll
                            for (const int32_t column : columns) use(column);
                            return go_on();
                          });
  }

  __device__ int ByHashing(int32_t low, int32_t high, int before) {
    static_assert(kKeys + kMaxDepth * kWarpSize < PatternTuning::kWords);
    FillWords(memory_.words, PatternTuning::kWords, kNoKey);
    int count = 0;
    const auto insert = [&](int32_t column) {
      const bool fresh = InsertKey(memory_.words, column);
      const unsigned lanes = __ballot_sync(kFullWarp, fresh);
      const int at = count + __popc(lanes & LanesBelow());
      if (fresh && at < kKeys) memory_.keys[at] = column;
      count += __popc(lanes);
    };
    // Cutting runs to kKeys + 1 loses nothing: a run's columns are distinct, so that many already
    // overflow the set.
    if (!ForEachColumn(low, high, kKeys + 1, insert, [&] { return count <= kKeys; })) {
      return kTooMany;
    }
    if (int32_t* const out = outlet_.Reserve(count, before, before)) {
      memory_.keys.Store(memory_.keys.SortDistinct(count, /*row_shift=*/31), kNoKey, out);
    }
    return count;
  }

  __device__ int ByBitmap(int32_t low, int32_t high, int before) {
    const int words = (high - low + 31) / 32;
    FillWords(memory_.words, words, 0);
    if (marked_ != nullptr) {
      const uint32_t* from = marked_ + (low - row_.first_column) / 32;
#pragma unroll 8
      for (int i = Lane(); i < words; i += kWarpSize) memory_.words[i] = __ldg(from + i);
    } else {
      Mark(low, high);
    }
    __syncwarp();

    int count = 0;
    for (int first = 0; first < words; first += 4 * kWarpSize) {
      const uint4 four = reinterpret_cast<const uint4*>(memory_.words + first)[Lane()];
      count += __popc(four.x) + __popc(four.y) + __popc(four.z) + __popc(four.w);
    }
    count = __reduce_add_sync(kFullWarp, count);
    if (int32_t* const out = outlet_.Reserve(count, before, before)) StoreBits(words, low, out);
    return count;
  }

  __device__ void Mark(int32_t low, int32_t high) {
    // Atomics on one word are serialized, so in a dense row it pays to test the bit first.
    const bool crowded = 4 * row_.products > row_.end_column - row_.first_column;
    const auto mark = [&](int32_t column) {
      uint32_t* word = &memory_.words[unsigned(column - low) / 32];
      const uint32_t bit = 1u << unsigned(column - low) % 32;
      if (!crowded || (*static_cast<volatile uint32_t*>(word) & bit) == 0) atomicOr(word, bit);
    };
    ForEachColumn(low, high, kBitmapColumns, mark, [] { return true; });
  }

  // The set bits gather in shared memory, so that the stores coalesce.
  __device__ void StoreBits(int words, int32_t low, int32_t* out) {
    auto& bits = memory_.bits;
    int stored = 0;
    int waiting = 0;
    const auto flush = [&] {
      __syncwarp();
      for (int i = Lane(); i < waiting; i += kWarpSize) out[stored + i] = low + bits[i];
      __syncwarp();
      stored += waiting;
      waiting = 0;
    };
    for (int first = 0; first < words; first += kWarpSize) {
      uint32_t word = memory_.words[first + Lane()];
      if (!__any_sync(kFullWarp, word != 0)) continue;
      const int through = SumThroughLane(__popc(word));
      const int total = FromLane(through, kWarpSize - 1);
      if (waiting + total > kWarpSize * 32) flush();
      for (int at = waiting + through; word != 0;) {
        const int top = 31 - __clz(word);
        bits[--at] = (first + Lane()) * 32 + top;
        word ^= 1u << top;
      }
      waiting += total;
    }
    flush();
  }

  Memory& memory_ = WarpMemory<Memory>();
  const Entries entries_;
  const RightRows<Offset> b_;
  const Chunk& row_;
  const uint32_t* const marked_;
  Outlet& outlet_;
};

struct RangeList {
  explicit RangeList(const HeavyRows& heavy)
      : chunks(heavy.chunks.data<Chunk>()),
        ranges(heavy.ranges.data<Range>()),
        count(heavy.range_count),
        bitmaps(heavy.bitmaps.data<uint32_t>()) {}

  // Where the columns of a range start in C. All lanes call it together.
  __device__ int32_t* PlaceOf(int64_t index, const PatternView& c) const {
    const Range& range = ranges[index];
    int before = 0;
    for (int i = Lane(); i < range.number; i += kWarpSize) before += ranges[index - 1 - i].length;
    return c.indices + c.Offset(chunks[range.chunk].row) + __reduce_add_sync(kFullWarp, before);
  }

  const Chunk* chunks;
  Range* ranges;
  int64_t count;
  const uint32_t* bitmaps;
};

template <typename Offset>
__global__ void __launch_bounds__(kThreads, 32 / kWarpsPerBlock)
    HeavyRowsKernel(PatternView a, RightRows<Offset> b, RangeList list, Groups groups, Pass pass) {
  const int64_t index = WarpInGrid();
  if (index >= list.count) return;
  Range& range = list.ranges[index];
  if (pass.Skips(range.kept)) return;
  const Chunk row = list.chunks[range.chunk];
  const uint32_t span = row.end_column - row.first_column;
  // Ranges start at words of the row's bitmap.
  const int64_t width = ((span + 31) / 32 + row.ranges - 1) / row.ranges * int64_t{32};
  const auto cut = [&](int number) {
    return row.first_column + static_cast<int32_t>(min(number * width, int64_t{span}));
  };

  Outlet outlet(pass, pass.c ? list.PlaceOf(index, *pass.c) : nullptr);
  const Entries entries = {a.indices + a.Offset(row.row), unsigned(a.Length(row.row))};
  const bool spread = row.bitmap != Chunk::kNoBitmap && list.bitmaps != nullptr;
  const uint32_t* marked = spread ? list.bitmaps + row.bitmap : nullptr;
  const int length = RowWindows<Offset>(entries, b, row, marked, outlet)
                         .Find(cut(range.number), cut(range.number + 1));
  if (pass.c || Lane() > 0) return;
  range.length = length;
  range.kept = outlet.kept();
  atomicAdd(&groups.notes[row.row].bits, length);
  FetchAdd(&groups.entries[row.row / groups.rows_per_group], length);
}

__global__ void __launch_bounds__(kLargeBlockThreads)
    PlaceHeavyKernel(RangeList list, Pool pool, PatternView c) {
  const int64_t index = WarpInGrid();
  if (index >= list.count) return;
  const PoolLink kept = list.ranges[index].kept;
  if (!pool.Holds(kept)) return;
  int32_t* const to = list.PlaceOf(index, c);
  CopyFromPool(pool, kept, [to](int before) { return to + before; });
}

absl::Status FindHeavyRows(const SymbolicJob& job, const HeavyRows& heavy, Pass pass,
                           Stream& stream) {
  return VisitIndex(job.b.offsets.dtype(), [&]<typename Offset>(Offset) {
    return Launch(HeavyRowsKernel<Offset>, {heavy.range_count}, stream, job.a,
                  RightRows<Offset>(job.b), RangeList(heavy), job.groups, pass);
  });
}

}  // namespace

absl::Status CountHeavyRows(const SymbolicJob& job, const HeavyRows& heavy, Pool pool,
                            Stream& stream) {
  const RangeList list(heavy);
  SPARSED_RETURN_IF_ERROR(ListTasks(
      heavy.chunk_count, &job.counters->listed_ranges, stream,
      [list] __device__(int64_t chunk) { return list.chunks[chunk].ranges; },
      [list] __device__(int64_t place, int64_t chunk, int32_t number) {
        list.ranges[place] = {static_cast<int32_t>(chunk), number};
      }));
  return FindHeavyRows(job, heavy, {pool, job.counters}, stream);
}

absl::Status PlaceHeavyRows(const HeavyRows& heavy, Pool pool, const CsrPattern& c,
                            Stream& stream) {
  return Launch(PlaceHeavyKernel, {heavy.range_count, kWarpsPerLargeBlock}, stream,
                RangeList(heavy), pool, PatternView(c));
}

absl::Status RedoHeavyRows(const SymbolicJob& job, const HeavyRows& heavy, Pool pool,
                           const CsrPattern& c, Stream& stream) {
  return FindHeavyRows(job, heavy, {pool, job.counters, PatternView(c)}, stream);
}

}  // namespace sparsed::cuda::spgemm
