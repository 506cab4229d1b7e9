// The pattern of light rows, by expanding, sorting and compressing their products in one warp. A
// product's key is its row among those being sorted, above the bits of its column. Most repeats are
// dropped before the sort, and further tiles fill the room that they leave.
#include "kernels/spgemm/cuda/expand.cuh"
#include "kernels/spgemm/cuda/keys.cuh"
#include "kernels/spgemm/cuda/pool.cuh"
#include "kernels/spgemm/cuda/tile.cuh"

namespace sparsed::cuda::spgemm {
namespace {

// Gathers the keys of neighbouring rows, and sorts them.
template <typename Offset>
class TileSorter {
 public:
  __device__ TileSorter(const int32_t* a_indices, RightRows<Offset> b, int column_bits,
                        int first_lane)
      : a_indices_(a_indices), b_(b), column_bits_(column_bits), rows_{first_lane, first_lane} {
    memory_.recent.Clear();
  }

  // Takes rows from `packer` until one is heavy, or they might not fit.
  __device__ void Gather(TilePacker& packer, LaneRow row) {
    const int end = min(rows_.first + (1 << (32 - column_bits_)), kWarpSize);
    do {
      const Tile tile = packer.Take(PatternTuning::kKeys - count_, end);
      if (tile.end == tile.first) return;
      rows_.end = tile.end;
      Expand(TileEntries(tile, row));
    } while (packer.next_lane() == rows_.end &&
             count_ + PatternTuning::kLeastTileProducts <= PatternTuning::kKeys);
  }

  // Returns the number of distinct keys.
  __device__ int Sort() { return count_ = memory_.keys.SortDistinct(count_, column_bits_); }

  __device__ void Store(int32_t* to) { memory_.keys.Store(count_, (1u << column_bits_) - 1, to); }

  // How many of the sorted keys belong to this lane's row.
  __device__ int Length() const {
    const uint32_t least = KeyOfLane();
    int before = 0;
#pragma unroll
    for (int step = PatternTuning::kKeys / 2; step > 0; step /= 2) {
      if (before + step < count_ && memory_.keys[before + step] < least) before += step;
    }
    if (count_ > 0 && memory_.keys[before] < least) ++before;
    const int next = __shfl_down_sync(kFullWarp, before, 1);
    return rows_.HasLane() ? (Lane() + 1 == rows_.end ? count_ : next) - before : 0;
  }

 private:
  struct Memory {
    RecentKeys recent;
    KeyList keys;
    Source<Offset, uint32_t> sources[kWarpSize];
    uint32_t row_keys[kWarpSize];
  };

  __device__ uint32_t KeyOfLane() const { return uint32_t(Lane() - rows_.first) << column_bits_; }

  __device__ void Expand(const TileEntries& tile) {
    if (tile.count == 0) return;
    Stretches<uint32_t> rows(tile.start, tile.length, tile.count, KeyOfLane(), memory_.row_keys);
    const auto describe = [&](int, Run<Offset> run, uint32_t& tag) {
      unsigned ends;
      tag = rows.Next(ends);
      return run;
    };
    ForEachProduct({a_indices_ + tile.first, unsigned(tile.count)}, b_, memory_.sources, describe,
                   [&](auto& products) {
                     Append(products);
                     return true;
                   });
  }

  template <int kDepth>
  __device__ void Append(Product<Offset, uint32_t> (&products)[kDepth]) {
    uint32_t keys[kDepth];
    bool fresh[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) keys[i] = products[i].tag | b_.Column(products[i].entry);
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      fresh[i] = products[i].real && memory_.recent.IsNew(keys[i]);
    }
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const unsigned lanes = __ballot_sync(kFullWarp, fresh[i]);
      if (fresh[i]) memory_.keys[count_ + __popc(lanes & LanesBelow())] = keys[i];
      count_ += __popc(lanes);
    }
  }

  Memory& memory_ = WarpMemory<Memory>();
  const int32_t* const a_indices_;
  const RightRows<Offset> b_;
  const int column_bits_;
  Tile rows_;
  int count_ = 0;
};

template <typename Offset>
__global__ void __launch_bounds__(kThreads, 40 / kWarpsPerBlock)
    SortTilesKernel(PatternView a, RightRows<Offset> b, int column_bits, Groups groups, Pass pass) {
  const LaneItem item(a.rows, groups.rows_per_group);
  if (item.warp >= groups.count) return;
  const PoolLink kept = groups.kept[item.warp];
  const LaneRow row(a, item);
  const RowNote note = item.present ? groups.notes[item.index] : RowNote::Heavy();
  if (pass.Skips(kept)) return;
  if (row.length > 0) Prefetch(a.indices + row.begin);

  Outlet outlet(pass, pass.c ? pass.c->indices : nullptr);
  int length = 0;
  for (TilePacker packer(!note.heavy(), note.weight()); !packer.done();) {
    const int lane = packer.next_lane();
    TileSorter<Offset> sorter(a.indices, b, column_bits, lane);
    sorter.Gather(packer, row);
    const int64_t offset = pass.c ? pass.c->Offset(item.index - Lane() + lane) : 0;
    if (int32_t* const to = outlet.Reserve(sorter.Sort(), offset, lane)) sorter.Store(to);
    length += sorter.Length();
  }
  if (pass.c) return;
  if (length > 0) groups.notes[item.index].bits = note.bits + length;
  const int found = __reduce_add_sync(kFullWarp, length);
  if (Lane() > 0 || found == 0) return;
  FetchAdd(&groups.entries[item.warp], found);
  groups.kept[item.warp] = outlet.kept();
}

absl::Status SortTiles(const SymbolicJob& job, Pass pass, Stream& stream) {
  // No column has all of these bits set, so no key is kNoKey. 27 leaves room for 32 rows.
  const int column_bits = std::max<int>(27, std::bit_width(static_cast<uint64_t>(job.b.columns)));
  return VisitIndex(job.b.offsets.dtype(), [&]<typename Offset>(Offset) {
    return Launch(SortTilesKernel<Offset>, {job.groups.count}, stream, job.a,
                  RightRows<Offset>(job.b), column_bits, job.groups, pass);
  });
}

}  // namespace

absl::Status CountLightRows(const SymbolicJob& job, Pool pool, Stream& stream) {
  return SortTiles(job, {pool, job.counters}, stream);
}

absl::Status RedoLightRows(const SymbolicJob& job, Pool pool, const CsrPattern& c, Stream& stream) {
  return SortTiles(job, {pool, job.counters, PatternView(c)}, stream);
}

}  // namespace sparsed::cuda::spgemm
