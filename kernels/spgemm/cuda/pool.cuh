// Where a warp puts the sorted columns that it finds, and how they get from the pool into C.
#pragma once

#include <optional>

#include "kernels/spgemm/cuda/symbolic.h"
#include "kernels/spgemm/cuda/warp.cuh"

namespace sparsed::cuda::spgemm {

// Without `c`, a kernel counts all its columns and keeps them in the pool. With it, the kernel
// finds those that the pool does not hold a second time, and writes them to C.
struct Pass {
  __device__ bool Skips(PoolLink kept) const {
    return kept.place == PoolLink::kMerged || (c && pool.Holds(kept));
  }

  Pool pool;
  PatternCounters* counters;
  std::optional<PatternView> c;
};

// All lanes of a warp use it together.
class Outlet {
 public:
  // `in_c` is null unless the pass writes to C.
  __device__ Outlet(const Pass& pass, int32_t* in_c) : pass_(pass), in_c_(in_c) {}

  // Room for `count` columns that go `offset` after `in_c`, which CopyFromPool will know as
  // `where`. Null if there is nothing to write, or no room.
  __device__ int32_t* Reserve(int count, int64_t offset, int32_t where) {
    if (count == 0 || kept_.place == PoolLink::kLost) return nullptr;
    if (pass_.c) return in_c_ + offset;
    const int words = PoolLink::kWords + count;
    const int64_t place =
        FromLane(Lane() == 0 ? FetchAdd(&pass_.counters->pool_words, words) : 0, 0);
    if (place + words > pass_.pool.capacity) {
      kept_ = {PoolLink::kLost};
      return nullptr;
    }
    int32_t* const block = pass_.pool.words + place;
    if (Lane() == 0) *reinterpret_cast<PoolLink*>(block) = kept_;
    kept_ = {static_cast<int32_t>(place), count, where};
    return block + PoolLink::kWords;
  }

  __device__ PoolLink kept() const { return kept_; }

 private:
  const Pass& pass_;
  int32_t* const in_c_;
  PoolLink kept_;
};

// Copies each block of a chain to destination(its `where`), which all lanes call together.
template <typename Destination>
__device__ void CopyFromPool(Pool pool, PoolLink link, Destination destination) {
  constexpr int kDepth = 8;
  while (link.count > 0) {
    const int32_t* const block = pool.words + link.place;
    const PoolLink before = *reinterpret_cast<const PoolLink*>(block);
    const int32_t* from = block + PoolLink::kWords + Lane();
    int32_t* to = destination(link.where) + Lane();
    for (int left = link.count - Lane(); left > 0; left -= kDepth * kWarpSize) {
      int32_t columns[kDepth];
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (i * kWarpSize < left) columns[i] = __ldcs(from + i * kWarpSize);
      }
#pragma unroll
      for (int i = 0; i < kDepth; ++i) {
        if (i * kWarpSize < left) to[i * kWarpSize] = columns[i];
      }
      from += kDepth * kWarpSize;
      to += kDepth * kWarpSize;
    }
    link = before;
  }
}

}  // namespace sparsed::cuda::spgemm
