// The pattern of heavy rows. A warp takes a range of one row's columns, and works through it in
// windows. A narrow window is a bitmap, which yields its columns in order. A wide one is a hash set
// whose keys are then sorted; if they prove too many, the warp tries a narrower window.
#include "kernels/spgemm/cuda/expand.cuh"
#include "kernels/spgemm/cuda/keys.cuh"
#include "kernels/spgemm/cuda/launch.h"

namespace sparsed::cuda::spgemm {
namespace {

constexpr int kKeys = PatternTuning::kKeys;
constexpr int kBitmapColumns = PatternTuning::kBitmapColumns;
constexpr int kTooMany = -1;

struct NoTag {};

// Open addressing in PatternTuning::kWords words that start as kNoKey. True if the key is new.
__device__ bool InsertKey(uint32_t* words, uint32_t key) {
  constexpr uint32_t kWords = PatternTuning::kWords;
  for (uint32_t slot = __umulhi(key * 0x9e3779b1u, kWords);; slot = (slot + 1) % kWords) {
    uint32_t found = *static_cast<volatile uint32_t*>(words + slot);
    if (found == kNoKey) found = atomicCAS(words + slot, kNoKey, key);
    if (found == kNoKey || found == key) return found == kNoKey;
  }
}

// Counts the distinct columns in windows of one row. With kFill, it also writes them.
template <typename Offset, bool kFill>
class RowWindows {
 public:
  __device__ RowWindows(const Rows& a, RightRows<Offset> b, const RowExtent& extent)
      : b_(b),
        extent_(extent),
        columns_(a.indices + a.begins[extent.row]),
        length_(static_cast<int>(a.ends[extent.row] - a.begins[extent.row])) {}

  __device__ int Find(int32_t low, int32_t end, int32_t* out) {
    int found = 0;
    for (int64_t width = end - low; low < end;) {
      const auto high = static_cast<int32_t>(min(low + width, int64_t{end}));
      const int count = high - low <= kBitmapColumns ? ByBitmap(low, high, out + found)
                                                     : ByHashing(low, high, out + found);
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
  };
  union Outgoing {
    KeyList keys;
    uint16_t bits[kWarpSize * 32];
  };

  // Calls use(column) on all lanes for 32 products at a time, while go_on() holds. Each run is cut
  // to `longest` entries.
  template <typename Use, typename GoOn>
  __device__ bool ForEachColumn(int32_t low, int32_t high, int longest, Use use, GoOn go_on) {
    const bool whole = low == extent_.first_column && high == extent_.end_column;
    const auto describe = [&](int entry, NoTag) {
      Run<Offset> run = b_.Row(__ldg(columns_ + entry));
      if (!whole) run = b_.Within(run, low, high);
      run.length = min(run.length, longest);
      return run;
    };
    return ForEachProduct(length_, memory_.sources, describe,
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

  __device__ int ByHashing(int32_t low, int32_t high, int32_t* out) {
    static_assert(kKeys + kMaxDepth * kWarpSize < PatternTuning::kWords);
    FillWords(memory_.words, PatternTuning::kWords, kNoKey);
    int count = 0;
    const auto insert = [&](int32_t column) {
      const bool fresh = InsertKey(memory_.words, column);
      const unsigned lanes = __ballot_sync(kFullWarp, fresh);
      if constexpr (kFill) {
        const int at = count + __popc(lanes & LanesBelow());
        if (fresh && at < kKeys) outgoing_->keys[at] = column;
      }
      count += __popc(lanes);
    };
    // Cutting runs to kKeys + 1 loses nothing: a run's columns are distinct, so that many already
    // overflow the set.
    if (!ForEachColumn(low, high, kKeys + 1, insert, [&] { return count <= kKeys; })) {
      return kTooMany;
    }
    if constexpr (kFill) {
      KeyList& keys = outgoing_->keys;
      keys.Store(keys.SortDistinct(count, kKeys), kNoKey, out);
    }
    return count;
  }

  __device__ int ByBitmap(int32_t low, int32_t high, int32_t* out) {
    const int words = (high - low + 31) / 32;
    FillWords(memory_.words, words, 0);
    // Atomics on one word are serialized, so in a dense row it pays to test the bit first.
    const bool crowded = 4 * extent_.products > extent_.end_column - extent_.first_column;
    const auto mark = [&](int32_t column) {
      uint32_t* word = &memory_.words[unsigned(column - low) / 32];
      const uint32_t bit = 1u << unsigned(column - low) % 32;
      if (!crowded || (*static_cast<volatile uint32_t*>(word) & bit) == 0) atomicOr(word, bit);
    };
    ForEachColumn(low, high, kBitmapColumns, mark, [] { return true; });
    __syncwarp();
    if constexpr (kFill) return StoreBits(words, low, out);

    int count = 0;
    for (int first = 0; first < words; first += 4 * kWarpSize) {
      const uint4 four = reinterpret_cast<const uint4*>(memory_.words + first)[Lane()];
      count += __popc(four.x) + __popc(four.y) + __popc(four.z) + __popc(four.w);
    }
    return __reduce_add_sync(kFullWarp, count);
  }

  // The set bits gather in shared memory, so that the stores coalesce.
  __device__ int StoreBits(int words, int32_t low, int32_t* out) {
    auto& bits = outgoing_->bits;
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
    return stored;
  }

  Memory& memory_ = WarpMemory<Memory>();
  Outgoing* const outgoing_ = kFill ? &WarpMemory<Outgoing>() : nullptr;
  const RightRows<Offset> b_;
  const RowExtent extent_;
  const int32_t* const columns_;
  const int length_;
};

template <typename Offset>
struct Operands {
  Operands(const Rows& a, const CsrPattern& b, const HeavyRows& heavy)
      : a(a),
        b(b),
        extents(heavy.extents.data<RowExtent>()),
        tasks(heavy.tasks.data<Task>()),
        lengths(heavy.lengths.data<int32_t>()),
        count(heavy.lengths.size()) {}

  template <bool kFill>
  __device__ int Find(Task task, const RowExtent& extent, int32_t* out) const {
    const uint32_t span = extent.end_column - extent.first_column;
    const uint32_t cuts = extent.tasks;
    const auto cut = [&](uint32_t number) -> int32_t {
      return extent.first_column + number * (span / cuts) + min(number, span % cuts);
    };
    return RowWindows<Offset, kFill>(a, b, extent)
        .Find(cut(task.number), cut(task.number + 1), out);
  }

  Rows a;
  RightRows<Offset> b;
  const RowExtent* extents;
  const Task* tasks;
  int32_t* lengths;
  int64_t count;
};

template <typename Offset>
__global__ void __launch_bounds__(kThreads)
    CountHeavyKernel(Operands<Offset> operands, Groups groups) {
  const int64_t item = WarpInGrid();
  if (item >= operands.count) return;
  const Task task = operands.tasks[item];
  const RowExtent extent = operands.extents[task.item];
  const int length = operands.template Find</*kFill=*/false>(task, extent, nullptr);
  if (Lane() > 0) return;
  operands.lengths[item] = length;
  atomicAdd(&groups.notes[extent.row].bits, length);
  FetchAdd(&groups.entries[extent.row / groups.rows_per_group], length);
}

template <typename Offset>
__global__ void __launch_bounds__(kThreads)
    FillHeavyKernel(Operands<Offset> operands, OffsetsView offsets, int32_t* indices) {
  const int64_t item = WarpInGrid();
  if (item >= operands.count) return;
  const Task task = operands.tasks[item];
  const RowExtent extent = operands.extents[task.item];
  int before = 0;
  for (int i = Lane(); i < task.number; i += kWarpSize) before += operands.lengths[item - 1 - i];
  operands.template Find</*kFill=*/true>(
      task, extent, indices + offsets[extent.row] + __reduce_add_sync(kFullWarp, before));
}

}  // namespace

absl::Status CountHeavyRows(const Rows& a, const CsrPattern& b, const HeavyRows& heavy,
                            const Groups& groups, Stream& stream) {
  return VisitIndex(b.offsets.dtype(), [&]<typename Offset>(Offset) {
    return Launch(CountHeavyKernel<Offset>, {heavy.lengths.size()}, stream,
                  Operands<Offset>(a, b, heavy), groups);
  });
}

absl::Status FillHeavyRows(const Rows& a, const CsrPattern& b, const HeavyRows& heavy,
                           const CsrPattern& c, Stream& stream) {
  return VisitIndex(b.offsets.dtype(), [&]<typename Offset>(Offset) {
    return Launch(FillHeavyKernel<Offset>, {heavy.lengths.size()}, stream,
                  Operands<Offset>(a, b, heavy), OffsetsView(c.offsets), c.indices.data<int32_t>());
  });
}

}  // namespace sparsed::cuda::spgemm
