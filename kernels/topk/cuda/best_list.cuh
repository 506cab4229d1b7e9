// The k best of the items that a warp is shown, kept in shared memory.
#pragma once

#include "kernels/primitives/ordered_key.h"
#include "kernels/runtime/cuda/launch.cuh"
#include "kernels/topk/cuda/tuning.h"

namespace sparsed::cuda::topk {

template <typename Key>
struct alignas(2 * sizeof(Key)) Item {
  // Loses to any item of a row.
  __device__ static Item None() { return {0, UINT32_MAX}; }
  __device__ bool is_none() const { return index == UINT32_MAX; }
  __device__ bool Beats(const Item& other) const {
    return key > other.key || (key == other.key && index < other.index);
  }

  Key key;
  uint32_t index;
};

// A bitonic sort, the best first. There is room for the next power of two.
template <typename Key>
__device__ __noinline__ void SortItems(Item<Key>* items, int count) {
  const int lane = threadIdx.x % kWarpSize;
  const int size = count < 2 ? count : 1 << (32 - __clz(count - 1));
  for (int i = count + lane; i < size; i += kWarpSize) items[i] = Item<Key>::None();
  __syncwarp();
  for (int run = 2; run <= size; run *= 2) {
    for (int distance = run / 2; distance > 0; distance /= 2) {
      for (int pair = lane; pair < size / 2; pair += kWarpSize) {
        const int low = 2 * pair - (pair & (distance - 1));
        const Item<Key> a = items[low];
        const Item<Key> b = items[low + distance];
        if (b.Beats(a) == ((low & run) == 0)) {
          items[low] = b;
          items[low + distance] = a;
        }
      }
      __syncwarp();
    }
  }
}

// An item that beats the k-th best of the last sort is appended, and a full list is sorted and cut
// to k. So most items of a long row cost one comparison. The whole warp makes each call.
template <typename Key>
class BestList {
 public:
  __device__ BestList(Item<Key>* items, int capacity, int k)
      : items_(items), capacity_(capacity), k_(k) {}

  template <int kCount>
  __device__ void Offer(const Item<Key> (&offered)[kCount]) {
    Key highest = 0;
#pragma unroll
    for (const Item<Key>& item : offered) highest = max(highest, item.key);
    if (!__any_sync(kFullWarp, highest >= bar_.key)) return;
#pragma unroll
    for (const Item<Key>& item : offered) Append(item);
  }

  // Sorts the list, after which it has size() items.
  __device__ void Cut() {
    SortItems(items_, size_);
    if (size_ < k_) return;
    size_ = k_;
    bar_ = items_[k_ - 1];
  }

  // No item with a lower key can enter.
  __device__ Key bar() const { return bar_.key; }
  __device__ int size() const { return size_; }
  // After Cut. None past the end.
  __device__ Item<Key> operator[](int i) const { return i < size_ ? items_[i] : Item<Key>::None(); }

 private:
  __device__ void Append(const Item<Key>& item) {
    const bool passes = item.Beats(bar_);
    const unsigned passing = __ballot_sync(kFullWarp, passes);
    if (passing == 0) return;
    if (size_ + __popc(passing) > capacity_) Cut();
    if (passes) items_[size_ + __popc(passing & ((1U << threadIdx.x % kWarpSize) - 1))] = item;
    size_ += __popc(passing);
  }

  Item<Key>* items_;
  int capacity_;
  int k_;
  int size_ = 0;
  Item<Key> bar_ = Item<Key>::None();
};

// What OfferAll reads: the elements of a row, or items that earlier lists have left.
template <typename T>
struct Elements {
  using Key = KeyOf<T>;
  using Loaded = T;
  __device__ Item<Key> ItemOf(T value, uint32_t place) const {
    return {OrderedKey(value) ^ flip, place};
  }

  const T* data;
  Key flip;
};

template <typename K>
struct Candidates {
  using Key = K;
  using Loaded = Item<Key>;
  __device__ Item<Key> ItemOf(Item<Key> item, uint32_t) const { return item; }

  const Item<Key>* data;
};

// Offers the `count` entries from `first` on, which is at `place` in its row, and cuts.
template <typename Source, typename Key>
__device__ void OfferAll(const Source& source, int64_t first, int count, uint32_t place,
                         BestList<Key>& list) {
  constexpr int kLoads = RankTuning::kLoads;
  const int lane = threadIdx.x % kWarpSize;
  const typename Source::Loaded* data = source.data + first;
  int done = 0;
  for (; done + kLoads * kWarpSize <= count; done += kLoads * kWarpSize) {
    typename Source::Loaded loaded[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) loaded[i] = data[done + lane + i * kWarpSize];
    Item<Key> items[kLoads];
#pragma unroll
    for (int i = 0; i < kLoads; ++i) {
      items[i] = source.ItemOf(loaded[i], place + done + lane + i * kWarpSize);
    }
    list.Offer(items);
  }
  for (; done < count; done += kWarpSize) {
    const int at = done + lane;
    const Item<Key> item[] = {at < count ? source.ItemOf(data[at], place + at) : Item<Key>::None()};
    list.Offer(item);
  }
  list.Cut();
}

}  // namespace sparsed::cuda::topk
