// How a range of items, such as rows or entries, is split among the ranks of a group.
#pragma once

#include <algorithm>
#include <cstdint>
#include <numeric>
#include <span>
#include <vector>

namespace sparsed {

// Each rank has a run of neighbouring items, perhaps an empty one, and the runs follow in rank
// order.
class Partition {
 public:
  Partition() = default;
  // The first item of each rank, and then the total.
  explicit Partition(std::vector<int64_t> starts) : starts_(std::move(starts)) {}

  static Partition OfCounts(std::span<const int64_t> counts) {
    std::vector<int64_t> starts(counts.size() + 1);
    std::inclusive_scan(counts.begin(), counts.end(), starts.begin() + 1);
    return Partition(std::move(starts));
  }
  static Partition Even(int64_t total, int ranks) {
    std::vector<int64_t> starts(ranks + 1);
    for (int rank = 0; rank <= ranks; ++rank) starts[rank] = total * rank / ranks;
    return Partition(std::move(starts));
  }
  static Partition OnRankZero(int64_t total, int ranks) {
    std::vector<int64_t> starts(ranks + 1, total);
    starts[0] = 0;
    return Partition(std::move(starts));
  }

  bool operator==(const Partition&) const = default;

  int64_t total() const { return starts_.back(); }
  // `rank` may be one past the last.
  int64_t first(int rank) const { return starts_[rank]; }
  int64_t count(int rank) const { return starts_[rank + 1] - starts_[rank]; }
  int OwnerOf(int64_t item) const {
    return static_cast<int>(std::ranges::upper_bound(starts_, item) - starts_.begin()) - 1;
  }

  // Each start replaced by start_of(start), which never falls.
  template <typename StartOf>
  Partition Mapped(StartOf start_of) const {
    Partition mapped = *this;
    for (int64_t& start : mapped.starts_) start = start_of(start);
    return mapped;
  }
  // Of the elements, if each item has `width` of them.
  Partition Times(int64_t width) const {
    return Mapped([&](int64_t start) { return start * width; });
  }
  // Of the `count` items from `first` on.
  Partition Window(int64_t first, int64_t count) const {
    return Mapped([&](int64_t start) { return std::clamp<int64_t>(start - first, 0, count); });
  }
  // With one more item at the end, as offsets have.
  Partition WithEnd() const {
    Partition longer = *this;
    ++longer.starts_.back();
    return longer;
  }

 private:
  std::vector<int64_t> starts_ = {0};
};

}  // namespace sparsed
