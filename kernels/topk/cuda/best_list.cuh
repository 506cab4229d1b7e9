// The k best of the items that a warp is shown, kept in shared memory.
#pragma once

#include "kernels/runtime/cuda/launch.cuh"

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

}  // namespace sparsed::cuda::topk
