// Very short rows need no shared accumulator: one thread merges the few rows of B that its row
// meets, in registers. The columns come out in order, and the products of each in the order of A.
#pragma once

#include "kernels/spgemm/cuda/expand.cuh"
#include "kernels/spgemm/cuda/tile.cuh"

namespace sparsed::cuda::spgemm {

template <int kWays, typename Offset>
class RowMerge {
 public:
  // The row has at most kWays entries.
  __device__ RowMerge(const int32_t* a_indices, LaneRow row, RightRows<Offset> b) : b_(b) {
    int32_t inner[kWays];
#pragma unroll
    for (int way = 0; way < kWays; ++way) {
      if (way < row.length) inner[way] = __ldg(a_indices + row.begin + way);
    }
#pragma unroll
    for (int way = 0; way < kWays; ++way) {
      const Run<Offset> run = way < row.length ? b.Row(inner[way]) : Run<Offset>();
      next_[way] = run.first;
      end_[way] = run.first + run.length;
    }
  }

  __device__ int LengthOf(int way) const { return static_cast<int>(end_[way] - next_[way]); }

  // For each column in ascending order, calls use(column, meets, entries): way i has the column at
  // entries[i] of B if meets[i].
  template <typename Use>
  __device__ void ForEachColumn(Use use) {
    int32_t heads[kWays];
#pragma unroll
    for (int way = 0; way < kWays; ++way) heads[way] = ColumnAt(way, next_[way]);
    while (true) {
      int32_t column = heads[0];
#pragma unroll
      for (int way = 1; way < kWays; ++way) column = min(column, heads[way]);
      if (column == kEnd) return;
      bool meets[kWays];
#pragma unroll
      for (int way = 0; way < kWays; ++way) {
        meets[way] = heads[way] == column;
        if (meets[way]) heads[way] = kEnd;
        if (meets[way] && next_[way] + 1 < end_[way]) heads[way] = b_.Column(next_[way] + 1);
      }
      use(column, meets, next_);
#pragma unroll
      for (int way = 0; way < kWays; ++way) next_[way] += meets[way];
    }
  }

 private:
  static constexpr int32_t kEnd = INT32_MAX;

  __device__ int32_t ColumnAt(int way, Offset entry) const {
    return entry < end_[way] ? b_.Column(entry) : kEnd;
  }

  const RightRows<Offset> b_;
  Offset next_[kWays];
  Offset end_[kWays];
};

// Calls use(RowMerge) with the fewest ways that serve every lane's row.
template <int kWays = 4, typename Offset, typename Use>
__device__ void WithMerge(const int32_t* a_indices, LaneRow row, RightRows<Offset> b, Use use) {
  if constexpr (kWays < MergeTuning::kWays) {
    if (__any_sync(kFullWarp, row.length > kWays)) {
      return WithMerge<kWays + 1>(a_indices, row, b, use);
    }
  }
  use(RowMerge<kWays, Offset>(a_indices, row, b));
}

// Whether a row is short enough to merge, given its lengths in A and in C.
__device__ inline bool IsSummedByMerging(int a_length, int c_length) {
  return a_length <= MergeTuning::kWays && c_length <= MergeTuning::kEntries;
}

__device__ inline bool AreSummedByMerging(int a_length, int c_length) {
  return __all_sync(kFullWarp, IsSummedByMerging(a_length, c_length));
}

// Lanes write their rows of C an element at a time. This gathers them in shared memory, if they
// fit, so that the stores coalesce.
template <typename T>
class Stage {
 public:
  // Room for `rows` rows a little longer than C's mean.
  Stage(const CsrPattern& c, int rows)
      : room_(static_cast<int>(std::min<int64_t>(c.entries() * rows / c.rows * 9 / 8 + 64,
                                                 MergeTuning::kEntries * kWarpSize))) {}

  // Neighbouring rows mostly meet the same rows of B, so large blocks make good use of L1.
  Warps WarpsFor(int64_t count) const {
    constexpr int kSharedBytes = 48 << 10;
    const int bytes = room_ * sizeof(T);
    const int64_t most = std::min(kWarpsPerLargeBlock, kSharedBytes / bytes);
    return {count, static_cast<int>(std::clamp<int64_t>(count / 256, 1, most)), bytes};
  }

  // Calls write(pointer to this lane's row) on all lanes. Their rows lie together in `array`.
  template <typename Write>
  __device__ void Store(T* array, LaneRow row, Write write) const {
    extern __shared__ int64_t shared[];
    T* const staged = reinterpret_cast<T*>(shared) + WarpInBlock() * room_;
    const int64_t first = FromLane(row.begin, 0);
    const int count = __reduce_add_sync(kFullWarp, row.length);
    write((count <= room_ ? staged : array + first) + (row.begin - first));
    __syncwarp();
    if (count > room_) return;
    for (int i = Lane(); i < count; i += kWarpSize) __stcs(array + first + i, staged[i]);
  }

 private:
  int room_;
};

}  // namespace sparsed::cuda::spgemm
