// Gustavson's method, a row at a time. A hash set and a search stand in for its dense arrays, so a
// thread's memory follows the length of a row of C and not the number of columns.
#include "kernels/spgemm/cpu/spgemm.h"

#include <algorithm>
#include <atomic>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

#include "absl/container/flat_hash_set.h"
#include "kernels/core/parallel.h"
#include "kernels/core/status.h"
#include "kernels/runtime/cpu/interrupt_meter.h"

namespace sparsed::cpu {
namespace {

struct Row {
  int64_t first;
  std::span<int32_t> columns;
};

class Rows {
 public:
  explicit Rows(const CsrPattern& pattern)
      : offsets_(pattern.offsets), indices_(pattern.indices.data<int32_t>()) {}

  Row operator[](int64_t row) const {
    return {offsets_[row], {indices_ + offsets_[row], indices_ + offsets_[row + 1]}};
  }

 private:
  OffsetsView offsets_;
  int32_t* indices_;
};

// Rows for one task: enough to hold some thousands of products, were all rows alike.
int64_t GrainOf(const CsrPattern& a, const CsrPattern& b) {
  return 1 + 4096 / CeilDiv(a.entries(), a.rows) / CeilDiv(b.entries(), b.rows);
}

ProductSize LeastSize(const CsrPattern& a, const CsrPattern& b) {
  const Rows left(a);
  const Rows right(b);
  std::atomic<int64_t> products = 0;
  std::atomic<int64_t> entries = 0;
  ParallelFor(a.rows, 1 << 12, [&](int64_t begin, int64_t end) {
    ProductSize size;
    for (int64_t row = begin; row < end; ++row) {
      int64_t longest = 0;
      for (const int32_t inner : left[row].columns) {
        size.products += std::ssize(right[inner].columns);
        longest = std::max(longest, std::ssize(right[inner].columns));
      }
      size.entries += longest;
    }
    products += size.products;
    entries += size.entries;
  });
  return {products, entries};
}

// Calls visit(row, its columns in no order) for each row of the product.
template <typename Visit>
absl::Status ForEachRowOfColumns(const CsrPattern& a, const CsrPattern& b, Visit visit) {
  const Rows left(a);
  const Rows right(b);
  return InterruptibleFor(a.rows, GrainOf(a, b), [&](int64_t begin, int64_t end) {
    absl::flat_hash_set<int32_t> columns;
    InterruptMeter meter;
    for (int64_t row = begin; row < end; ++row) {
      // The rows of one node, in A and in B, have the same columns and add nothing to each other.
      if (row == begin || !std::ranges::equal(left[row].columns, left[row - 1].columns)) {
        columns.clear();
        std::span<const int32_t> last;
        for (const int32_t inner : left[row].columns) {
          const std::span<const int32_t> next = right[inner].columns;
          if (meter.Interrupted(std::ssize(next))) return;
          if (!std::ranges::equal(next, last)) columns.insert(next.begin(), next.end());
          last = next;
        }
      }
      visit(row, columns);
    }
  });
}

// The first place from `from` on whose column is not below `column`. Neighbouring products mostly
// fall close together, so it looks in steps that double.
int64_t Gallop(std::span<const int32_t> columns, int64_t from, int32_t column) {
  int64_t step = 1;
  for (; from + step <= std::ssize(columns) && columns[from + step - 1] < column; step *= 2)
    from += step;
  const int64_t left = std::min(step - 1, std::ssize(columns) - from);
  return from + PartitionPoint(left, [&](int64_t i) { return columns[from + i] < column; });
}

// Calls meet(i, j) wherever few[i] == many[j].
template <typename Meet>
void Intersect(std::span<const int32_t> few, std::span<const int32_t> many, Meet meet) {
  for (int64_t i = 0, j = 0; i < std::ssize(few); ++i) {
    if (j == std::ssize(many)) return;
    // Columns often come in runs, which need no search.
    if (many[j] < few[i]) j = Gallop(many, j + 1, few[i]);
    if (j == std::ssize(many)) return;
    if (many[j] == few[i]) meet(i, j++);
  }
}

// Calls add(entry of A's row, entry of C's row, product) for the products of one row, in order.
// Returns how many entries of B it has passed over.
template <typename T, typename Add>
int64_t ForEachProduct(const Csr& a, const Csr& b, const Row& left, const Row& target, Add add) {
  const Rows rows_of_b(b.pattern);
  int64_t work = 0;
  for (int64_t entry = 0; entry < std::ssize(left.columns); ++entry) {
    const T factor = a.values.data<T>()[left.first + entry];
    const Row right = rows_of_b[left.columns[entry]];
    work += std::ssize(right.columns);
    const T* values = b.values.data<T>() + right.first;
    const auto meet = [&](int64_t in_b, int64_t in_c) { add(entry, in_c, factor * values[in_b]); };
    if (right.columns.size() <= target.columns.size()) {
      Intersect(right.columns, target.columns, meet);
    } else {
      Intersect(target.columns, right.columns,
                [&](int64_t in_c, int64_t in_b) { meet(in_b, in_c); });
    }
  }
  return work;
}

// Returns ForEachProduct's count.
template <typename T>
int64_t SumRow(const Csr& a, const Csr& b, const Csr& c, int64_t row) {
  const Row left = Rows(a.pattern)[row];
  const Row target = Rows(c.pattern)[row];
  const std::span sums(c.values.data<T>() + target.first, target.columns.size());
  std::ranges::fill(sums, 0);
  if (left.columns.size() <= kLongRow) {
    return ForEachProduct<T>(a, b, left, target,
                             [&](int64_t, int64_t at, T term) { sums[at] += term; });
  }
  std::vector<T> partials(sums.size());
  std::vector<int32_t> segments(sums.size());
  const int64_t work =
      ForEachProduct<T>(a, b, left, target, [&](int64_t entry, int64_t at, T term) {
        const auto segment = static_cast<int32_t>(entry / kSegment);
        if (std::exchange(segments[at], segment) != segment)
          sums[at] += std::exchange(partials[at], 0);
        partials[at] += term;
      });
  for (size_t at = 0; at < sums.size(); ++at) sums[at] += partials[at];
  return work;
}

}  // namespace

absl::StatusOr<CsrPattern> SpgemmPattern(const CsrPattern& a, const CsrPattern& b, SizeCheck check,
                                         Stream& stream) {
  ProductSize size = LeastSize(a, b);
  SPARSED_RETURN_IF_ERROR(check(size));
  SPARSED_ASSIGN_OR_RETURN(const DeviceArray memory, stream.Allocate(DType::kI32, a.rows));
  const std::span lengths(memory.data<int32_t>(), a.rows);
  SPARSED_RETURN_IF_ERROR(ForEachRowOfColumns(a, b, [&](int64_t row, const auto& columns) {
    lengths[row] = static_cast<int32_t>(columns.size());
  }));
  size.entries = std::accumulate(lengths.begin(), lengths.end(), int64_t{0});
  size.exact = true;
  SPARSED_RETURN_IF_ERROR(check(size));

  CsrPattern c{a.rows, b.columns};
  SPARSED_ASSIGN_OR_RETURN(c.offsets, stream.Allocate(IndexTypeFor(size.entries), a.rows + 1));
  SPARSED_ASSIGN_OR_RETURN(c.indices, stream.Allocate(DType::kI32, size.entries));
  const OffsetsView offsets(c.offsets);
  offsets.Set(0, 0);
  for (int64_t row = 0; row < a.rows; ++row) offsets.Set(row + 1, offsets[row] + lengths[row]);
  const Rows product(c);
  SPARSED_RETURN_IF_ERROR(ForEachRowOfColumns(a, b, [&](int64_t row, const auto& columns) {
    std::ranges::copy(columns, product[row].columns.begin());
    std::ranges::sort(product[row].columns);
  }));
  return c;
}

absl::Status SpgemmValues(const Csr& a, const Csr& b, const Csr& c, Target, Stream&) {
  const int64_t grain = GrainOf(a.pattern, b.pattern);
  return InterruptibleFor(c.pattern.rows, grain, [&](int64_t begin, int64_t end) {
    VisitReal(c.values.dtype(), [&]<typename T>(T) {
      InterruptMeter meter;
      for (int64_t row = begin; row < end; ++row) {
        if (meter.Interrupted(SumRow<T>(a, b, c, row))) return;
      }
    });
  });
}

}  // namespace sparsed::cpu
