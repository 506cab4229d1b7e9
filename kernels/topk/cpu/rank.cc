// Each row keeps its best places so far as a heap, in the result's own memory.
#include <algorithm>
#include <numeric>
#include <span>

#include "kernels/core/parallel.h"
#include "kernels/primitives/ordered_key.h"
#include "kernels/topk/kernels.h"

namespace sparsed::cpu {
namespace {

template <typename T>
void RankRow(std::span<const T> row, bool smallest, std::span<int32_t> best) {
  const KeyOf<T> flip = smallest ? ~KeyOf<T>{0} : 0;
  const auto beats = [&](int32_t a, int32_t b) {
    const KeyOf<T> first = OrderedKey(row[a]) ^ flip;
    const KeyOf<T> second = OrderedKey(row[b]) ^ flip;
    return first > second || (first == second && a < b);
  };
  std::iota(best.begin(), best.end(), 0);
  std::ranges::make_heap(best, beats);
  for (auto place = static_cast<int32_t>(best.size()); place < std::ssize(row); ++place) {
    if (!beats(place, best.front())) continue;
    std::ranges::pop_heap(best, beats);
    best.back() = place;
    std::ranges::push_heap(best, beats);
  }
  std::ranges::sort(best, beats);
}

}  // namespace

absl::Status RankRows(const Ranking& ranking, Stream&) {
  const AnyRows& a = ranking.rows;
  const int64_t grain = 1 + (1 << 15) / (1 + a.entries() / a.rows);
  return InterruptibleFor(a.rows, grain, [&](int64_t first, int64_t last) {
    VisitDType(ranking.values.dtype(), [&]<typename T>(T) {
      const T* values = ranking.values.data<T>();
      for (int64_t row = first; row < last; ++row) {
        const std::span<const T> own(values + a.Offset(row), values + a.Offset(row + 1));
        int32_t* best = ranking.places + ranking.results.Offset(row);
        RankRow(own, ranking.smallest, {best, best + std::min(ranking.k, std::ssize(own))});
      }
    });
  });
}

}  // namespace sparsed::cpu
