// The pattern of light rows, by expanding, sorting and compressing a tile's products in one warp. A
// product's key is its row within the tile, above the bits of its column.
#include "kernels/spgemm/cuda/expand.cuh"
#include "kernels/spgemm/cuda/keys.cuh"
#include "kernels/spgemm/cuda/launch.h"
#include "kernels/spgemm/cuda/tile.cuh"

namespace sparsed::cuda::spgemm {
namespace {

// Where sorted tiles go.
struct Outlet {
  int32_t* columns;
  int64_t pool_end;
  // True: `columns` is C's, and takes the groups that the pool had no room for. False: `columns` is
  // the pool, and every group is also counted.
  bool is_c;
  OffsetsView c_offsets;
};

template <typename Offset>
class TileSorter {
 public:
  __device__ TileSorter(const int32_t* a_indices, RightRows<Offset> b, int column_bits)
      : a_indices_(a_indices), b_(b), column_bits_(column_bits) {}

  // Returns the number of distinct keys. No row has more than `heaviest` products.
  __device__ int Sort(Tile tile, LaneRow row, int heaviest) {
    const TileEntries entries(tile, row);
    const auto describe = [&](int entry, uint32_t& tag) {
      const Run<Offset> run = b_.Row(__ldg(a_indices_ + entries.first + entry));
      tag = KeyOf(entries.LaneOf(entry) - tile.first);
      return run;
    };
    int count = 0;
    ForEachProduct(entries.count, memory_.sources, describe,
                   [&]<int kDepth>(auto(&products)[kDepth]) {
                     uint32_t keys[kDepth];
#pragma unroll
                     for (int i = 0; i < kDepth; ++i)
                       keys[i] = products[i].tag | b_.Column(products[i].entry);
                     // Only the last 32 can reach past the end.
                     const unsigned last = __ballot_sync(kFullWarp, products[kDepth - 1].real);
                     uint32_t* to = &memory_.keys[count + Lane()];
#pragma unroll
                     for (int i = 0; i < kDepth; ++i) {
                       if (products[i].real) to[i * KeyList::kStride] = keys[i];
                     }
                     count += (kDepth - 1) * kWarpSize + __popc(last);
                     return true;
                   });
    return memory_.keys.SortDistinct(count, heaviest);
  }

  __device__ void Store(int count, int32_t* to) { memory_.keys.Store(count, KeyOf(1) - 1, to); }

  // How many of the `count` distinct keys belong to this lane's row.
  __device__ int Length(Tile tile, int count) const {
    const uint32_t least = KeyOf(Lane() - tile.first);
    int before = 0;
    for (unsigned left = count; left > 0; left /= 2) {
      if (memory_.keys[before + left / 2] < least) before += left - left / 2;
    }
    const int next = __shfl_down_sync(kFullWarp, before, 1);
    return (Lane() + 1 == tile.end ? count : next) - before;
  }

 private:
  struct Memory {
    KeyList keys;
    Source<Offset, uint32_t> sources[kWarpSize];
  };

  __device__ uint32_t KeyOf(int row) const { return uint32_t(row) << column_bits_; }

  Memory& memory_ = WarpMemory<Memory>();
  const int32_t* const a_indices_;
  const RightRows<Offset> b_;
  const int column_bits_;
};

template <typename Offset>
__global__ void __launch_bounds__(kThreads, 40 / kWarpsPerBlock)
    SortTilesKernel(Rows a, RightRows<Offset> b, int column_bits, Groups groups, Outlet outlet) {
  const LaneItem item(a.count, groups.rows_per_group);
  if (!__any_sync(kFullWarp, item.present)) return;
  const int64_t place = groups.places[item.warp];
  const LaneRow row(a, item);
  const RowNote note = item.present ? groups.notes[item.index] : RowNote::Heavy();
  const bool pooled = place < outlet.pool_end;
  if (place == Groups::kMerged || (outlet.is_c && pooled)) return;

  TileSorter<Offset> sorter(a.indices, b, column_bits);
  const TileRoom room = {PatternTuning::kKeys, 1 << (32 - column_bits)};
  int found = 0;
  ForEachTile(!note.heavy(), row.FollowsLaneBelow(), note.weight(), room, [&](Tile tile) {
    const int count =
        sorter.Sort(tile, row, __reduce_max_sync(kFullWarp, tile.HasLane() ? note.weight() : 0));
    if (outlet.is_c) {
      return sorter.Store(count,
                          outlet.columns + outlet.c_offsets[FromLane(item.index, tile.first)]);
    }
    if (pooled) sorter.Store(count, outlet.columns + place + found);
    found += count;
    const int length = sorter.Length(tile, count);
    if (tile.HasLane()) groups.notes[item.index].bits = note.bits + length;
  });
  if (Lane() == 0 && found > 0) FetchAdd(&groups.entries[item.warp], found);
}

absl::Status SortTiles(const Rows& a, const CsrPattern& b, const Groups& groups, Outlet outlet,
                       Stream& stream) {
  // No column has all of these bits set, so no key is kNoKey. 27 leaves room for 32 rows.
  const int column_bits = std::max<int>(27, std::bit_width(static_cast<uint64_t>(b.columns)));
  return VisitIndex(b.offsets.dtype(), [&]<typename Offset>(Offset) {
    return Launch(SortTilesKernel<Offset>, {CeilDiv(a.count, groups.rows_per_group)}, stream, a,
                  RightRows<Offset>(b), column_bits, groups, outlet);
  });
}

}  // namespace

absl::Status CountLightRows(const Rows& a, const CsrPattern& b, const Groups& groups,
                            const Pool& pool, Stream& stream) {
  return SortTiles(a, b, groups, {pool.columns.data<int32_t>(), pool.end, /*is_c=*/false}, stream);
}

absl::Status FillLightRows(const Rows& a, const CsrPattern& b, const Groups& groups,
                           const Pool& pool, const CsrPattern& c, Stream& stream) {
  return SortTiles(a, b, groups,
                   {c.indices.data<int32_t>(), pool.end, /*is_c=*/true, OffsetsView(c.offsets)},
                   stream);
}

}  // namespace sparsed::cuda::spgemm
