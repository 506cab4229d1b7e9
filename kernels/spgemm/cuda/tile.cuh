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
  __device__ LaneRow(const PatternView& rows, LaneItem item)
      : begin(item.present ? rows.Offset(item.index) : 0),
        length(item.present ? static_cast<int>(rows.Offset(item.index + 1) - begin) : 0) {}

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
  __device__ TileEntries(Tile tile, LaneRow row)
      : first(FromLane(row.begin, tile.first)),
        length(tile.HasLane() ? row.length : 0),
        start(static_cast<int>(row.begin - first)),
        count(FromLane(start + length, tile.end - 1)) {}

  int64_t first;
  int length;  // Of this lane's row, if that is in the tile.
  int start;   // Of that row, counted from `first`.
  int count;
};

// Hands out a warp's `light` rows in order, as tiles of neighbours.
class TilePacker {
 public:
  __device__ TilePacker(bool light, int weight)
      : waiting_(__ballot_sync(kFullWarp, light)),
        weight_(light ? weight : 0),
        through_(SumThroughLane(weight_)) {}

  __device__ bool done() const { return waiting_ == 0; }
  __device__ int next_lane() const { return __ffs(waiting_) - 1; }

  // The next rows below the lane `end` that weigh at most `room` together, which may be none.
  __device__ Tile Take(int room, int end = kWarpSize) {
    const int first = next_lane();
    const int load = through_ - FromLane(through_ - weight_, first);
    const unsigned joins = waiting_ & __ballot_sync(kFullWarp, load <= room && Lane() < end);
    const unsigned taken = joins & ~(joins + (1u << first));
    waiting_ ^= taken;
    return {first, first + __popc(taken)};
  }

 private:
  unsigned waiting_;
  const int weight_;
  const int through_;
};

}  // namespace sparsed::cuda::spgemm
