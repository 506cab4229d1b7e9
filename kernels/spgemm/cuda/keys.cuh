// Sorts a warp's keys in its registers, and drops the repeats.
#pragma once

#include "kernels/spgemm/cuda/warp.cuh"

namespace sparsed::cuda::spgemm {

inline constexpr uint32_t kNoKey = UINT32_MAX;

// 32 * kPerLane keys, of which each lane holds a stretch. This is Batcher's bitonic sort, in the
// form that starts a merge by comparing mirror images, so that every sequence ascends.
template <int kPerLane>
class LaneKeys {
 public:
  __device__ uint32_t& operator[](int i) { return keys_[i]; }

  // Two keys that are out of order must be at most `max_distance` places apart. It is then enough
  // to sort blocks of that length, and merge each with both of its neighbours.
  __device__ void Sort(int max_distance) {
    SortWithinLanes();
    for (int lanes = 1; lanes < kWarpSize; lanes *= 2) {
      Merge(lanes, 0);
      if (lanes * kPerLane >= max_distance && lanes < kWarpSize / 2) return Merge(lanes, lanes);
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

// Up to PatternTuning::kKeys keys in shared memory.
class KeyList {
 public:
  // The distance between keys i and i + 32. One word of padding puts the lanes' stretches in
  // different banks.
  static constexpr int kStride = kWarpSize + 1;

  __device__ uint32_t& operator[](unsigned i) { return keys_[i + i / kWarpSize]; }

  // Sorts the first `count` keys, drops repeats, and returns how many are left.
  __device__ int SortDistinct(int count, int max_distance) {
    __syncwarp();
    if (count <= kKeys / 4) return SortDistinctAs<kKeys / 4 / kWarpSize>(count, max_distance);
    if (count <= kKeys / 2) return SortDistinctAs<kKeys / 2 / kWarpSize>(count, max_distance);
    return SortDistinctAs<kKeys / kWarpSize>(count, max_distance);
  }

  // Writes the bits `mask` of the first `count` keys.
  __device__ void Store(int count, uint32_t mask, int32_t* to) {
    const uint32_t* from = keys_ + Lane();
    for (int i = Lane(); i < count; i += kWarpSize, from += kStride) to[i] = *from & mask;
  }

 private:
  static constexpr int kKeys = PatternTuning::kKeys;

  template <int kPerLane>
  __device__ int SortDistinctAs(int count, int max_distance) {
    LaneKeys<kPerLane> keys;
    const uint32_t* stretch = &(*this)[Lane() * kPerLane];
#pragma unroll
    for (int i = 0; i < kPerLane; ++i)
      keys[i] = i < count - Lane() * kPerLane ? stretch[i] : kNoKey;
    keys.Sort(max_distance);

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
