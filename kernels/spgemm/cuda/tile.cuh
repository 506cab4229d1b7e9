// Packs the short rows of a warp, one row a lane, into tiles that fit its shared memory.
#pragma once

#include "kernels/spgemm/cuda/warp.cuh"

namespace sparsed::cuda::spgemm {

// Gives each of a warp's first `per_warp` lanes an item, such as a row.
struct LaneItem {
  __device__ LaneItem(int64_t count, int per_warp)
      : warp(WarpInGrid()),
        index(warp * per_warp + Lane()),
        present(Lane() < per_warp && index < count) {}

  int64_t warp;
  int64_t index;
  bool present;
};

// A lane's row in one matrix.
struct LaneRow {
  __device__ LaneRow(int64_t begin, int length) : begin(begin), length(length) {}
  // Lanes without a row get an empty one.
  __device__ LaneRow(const Rows& rows, LaneItem item) : LaneRow(rows, item.index, item.present) {}
  __device__ LaneRow(const Rows& rows, int64_t row, bool present)
      : begin(present ? rows.begins[row] : 0),
        length(present ? static_cast<int>(rows.ends[row] - begin) : 0) {}

  __device__ bool FollowsLaneBelow() const {
    return __shfl_up_sync(kFullWarp, begin + length, 1) == begin;
  }

  int64_t begin;
  int length;
};

// The rows of the lanes [first, end).
struct Tile {
  __device__ bool HasLane() const { return Lane() >= first && Lane() < end; }

  int first;
  int end;
};

// The entries of a tile in one matrix. They lie together.
struct TileEntries {
  __device__ TileEntries(Tile tile, LaneRow row) : first(FromLane(row.begin, tile.first)) {
    start = Lane() < tile.first ? 0 : Lane() < tile.end ? int(row.begin - first) : INT32_MAX;
    count = FromLane(start + (tile.HasLane() ? row.length : 0), tile.end - 1);
  }

  // The lane whose row holds an entry. All lanes call it together.
  __device__ int LaneOf(int entry) const {
    int lane = 0;
#pragma unroll
    for (int step = kWarpSize / 2; step > 0; step /= 2) {
      if (FromLane(start, lane + step) <= entry) lane += step;
    }
    return lane;
  }

  int64_t first;
  int start;  // Of this lane's row, counted from `first`.
  int count;
};

struct TileRoom {
  int weight;
  int rows = kWarpSize;
};

// Calls visit(Tile) for the rows that are `light`, in order. A row that does not `follow` the one
// below it starts a tile.
template <typename Visit>
__device__ void ForEachTile(bool light, bool follows, int weight, TileRoom room, Visit visit) {
  unsigned waiting = __ballot_sync(kFullWarp, light);
  if (waiting == 0) return;
  const int through = SumThroughLane(light ? weight : 0);
  while (waiting != 0) {
    const int first = __ffs(waiting) - 1;
    const int load = through - FromLane(through - (light ? weight : 0), first);
    const bool joins = light && follows && load <= room.weight && Lane() - first < room.rows;
    const unsigned stops = __ballot_sync(kFullWarp, Lane() > first && !joins);
    const int end = stops != 0 ? __ffs(stops) - 1 : kWarpSize;
    visit(Tile{first, end});
    waiting &= __funnelshift_lc(0, kFullWarp, end);
  }
}

}  // namespace sparsed::cuda::spgemm
