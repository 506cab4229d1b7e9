// Sorts a warp's keys in its registers, and drops the repeats.
#pragma once

#include "kernels/spgemm/cuda/warp.cuh"

namespace sparsed::cuda::spgemm {

inline constexpr uint32_t kNoKey = UINT32_MAX;
// 2^32 over the golden ratio: the multiplier of Fibonacci hashing.
inline constexpr uint32_t kGoldenRatio = 0x9e3779b1;

// 32 * kPerLane keys, of which each lane holds a stretch. This is Batcher's bitonic sort, in the
// form that starts a merge by comparing mirror images, so that every sequence ascends.
template <int kPerLane>
class LaneKeys {
 public:
  __device__ uint32_t& operator[](int i) { return keys_[i]; }

  // The keys are in order already as far as their bits from `row_shift` up go, which name a row. It
  // is then enough to sort blocks as long as any row, and merge each with both of its neighbours.
  __device__ void Sort(int row_shift) {
    const uint32_t first_key = keys_[0];
    const uint32_t last_key = keys_[kPerLane - 1];
    SortWithinLanes();
    for (int lanes = 1; lanes < kWarpSize; lanes *= 2) {
      Merge(lanes, 0);
      const uint32_t beyond = __shfl_down_sync(kFullWarp, first_key, lanes + 1);
      const bool reaches = Lane() + lanes + 1 < kWarpSize && beyond != kNoKey &&
                           (beyond ^ last_key) >> row_shift == 0;
      if (lanes < kWarpSize / 2 && !__any_sync(kFullWarp, reaches)) return Merge(lanes, lanes);
    }
  }

 private:
  __device__ void Order(int low, int high) {
    const uint32_t least = min(keys_[low], keys_[high]);
    keys_[high] = max(keys_[low], keys_[high]);
    keys_[low] = least;
  }

  template <int kStride>
  __device__ void CleanWithinLanes() {
    if constexpr (kStride > 0) {
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        if ((i & kStride) == 0) Order(i, i + kStride);
      }
      CleanWithinLanes<kStride / 2>();
    }
  }

  template <int kSize = kPerLane>
  __device__ void SortWithinLanes() {
    if constexpr (kSize > 1) {
      SortWithinLanes<kSize / 2>();
#pragma unroll
      for (int i = 0; i < kPerLane; ++i) {
        if ((i & kSize / 2) == 0) Order(i, i ^ (kSize - 1));
      }
      CleanWithinLanes<kSize / 4>();
    }
  }

  // Merges sorted blocks of `lanes` lanes in pairs, the first of which starts at lane `shift`.
  __device__ void Merge(int lanes, int shift) {
    const int mirror = ((Lane() - shift) ^ (2 * lanes - 1)) + shift;
    const bool paired = mirror >= 0 && mirror < kWarpSize;
    uint32_t others[kPerLane];
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) others[i] = FromLane(keys_[kPerLane - 1 - i], mirror);
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (paired) keys_[i] = Keep(keys_[i], others[i], Lane() < mirror);
    }
    for (int stride = lanes / 2; stride > 0; stride /= 2) {
#pragma unroll
      for (uint32_t& key : keys_) {
        key = Keep(key, __shfl_xor_sync(kFullWarp, key, stride), (Lane() & stride) == 0);
      }
    }
    CleanWithinLanes<kPerLane / 2>();
  }

  __device__ static uint32_t Keep(uint32_t a, uint32_t b, bool lower) {
    return (b < a) == lower ? b : a;
  }

  uint32_t keys_[kPerLane];
};

// Tells most repeats of a key at once, which is far cheaper than sorting them out. In shared
// memory.
class RecentKeys {
 public:
  __device__ void Clear() { FillWords(keys_, kCount, kNoKey); }

  // Of equal keys since Clear, the first is always new. Later ones are if they were forgotten.
  __device__ bool IsNew(uint32_t key) {
    return atomicExch(&keys_[__umulhi(key * kGoldenRatio, kCount)], key) != key;
  }

 private:
  static constexpr int kCount = PatternTuning::kRecentKeys;

  alignas(16) uint32_t keys_[kCount];
};

// Up to PatternTuning::kKeys keys in shared memory.
class KeyList {
 public:
  // One word of padding in 32 puts the lanes' stretches in different banks.
  __device__ uint32_t& operator[](unsigned i) { return keys_[i + i / kWarpSize]; }

  // Sorts the first `count` keys, drops repeats, and returns how many are left. See LaneKeys::Sort.
  __device__ int SortDistinct(int count, int row_shift) {
    __syncwarp();
    if (count <= kKeys / 4) return SortDistinctAs<kKeys / 4 / kWarpSize>(count, row_shift);
    if (count <= kKeys / 2) return SortDistinctAs<kKeys / 2 / kWarpSize>(count, row_shift);
    return SortDistinctAs<kKeys / kWarpSize>(count, row_shift);
  }

  // Writes the bits `mask` of the first `count` keys.
  __device__ void Store(int count, uint32_t mask, int32_t* to) {
    const uint32_t* from = keys_ + Lane();
    for (int i = Lane(); i < count; i += kWarpSize, from += kWarpSize + 1) to[i] = *from & mask;
  }

 private:
  static constexpr int kKeys = PatternTuning::kKeys;

  template <int kPerLane>
  __device__ int SortDistinctAs(int count, int row_shift) {
    LaneKeys<kPerLane> keys;
    const uint32_t* stretch = &(*this)[Lane() * kPerLane];
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      keys[i] = i < count - Lane() * kPerLane ? stretch[i] : kNoKey;
    keys.Sort(row_shift);

    // The last of equal keys is kept, so the padding never is.
    uint32_t next = __shfl_down_sync(kFullWarp, keys[0], 1);
    if (Lane() == kWarpSize - 1) next = kNoKey;
    const auto kept = [&](int i) { return keys[i] != (i + 1 < kPerLane ? keys[i + 1] : next); };
    int distinct = 0;
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) distinct += kept(i);
    const int through = SumThroughLane(distinct);
    int at = through - distinct;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < kPerLane; ++i) {
      if (kept(i)) (*this)[at++] = keys[i];
    }
    __syncwarp();
    return FromLane(through, kWarpSize - 1);
  }

  uint32_t keys_[kKeys + kKeys / kWarpSize];
};

}  // namespace sparsed::cuda::spgemm
