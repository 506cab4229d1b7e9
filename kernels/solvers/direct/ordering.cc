#include "kernels/solvers/direct/ordering.h"

#include <amd.h>
#include <colamd.h>
#include <cs.h>

#include <algorithm>
#include <cmath>
#include <memory>
#include <numeric>

#include "kernels/core/status.h"

namespace sparsed::direct {
namespace {

// Moved entries often cancel, and the pivots that then leave the diagonal can multiply the fill. A
// bound is worth this many times the operations of a hope.
constexpr double kMaxCostOfBound = 5;

using Index = decltype(cs_dl::n);
using Indices = std::unique_ptr<Index[], void* (*)(void*)>;

absl::Status NoMemory() {
  return absl::ResourceExhaustedError("the host has no memory left for the factor's ordering");
}

// Element k of `order` is the k-th to be eliminated. It is rearranged so that supernodes are
// contiguous, which changes no fill. The fill is that of the Cholesky factor of B^T B if `normal`,
// and otherwise of B + B^T.
absl::StatusOr<Ordering> Analyse(const Columns& b, const std::vector<int32_t>& order, bool normal) {
  const auto n = std::ssize(order);
  std::vector<int32_t> place_of(n);
  for (int32_t k = 0; k < n; ++k) place_of[order[k]] = k;
  // For B + B^T, each entry goes into the upper triangle, where duplicates do no harm.
  const auto for_each_entry = [&](auto visit) {
    for (int64_t column = 0; column < n; ++column) {
      for (int32_t at = b.offsets[column]; at < b.offsets[column + 1]; ++at) {
        const int32_t i = place_of[b.rows[at]];
        const int32_t j = place_of[column];
        normal || i < j ? visit(i, j) : visit(j, i);
      }
    }
  };
  std::vector<Index> offsets(n + 2);
  for_each_entry([&](int32_t, int32_t j) { ++offsets[j + 2]; });
  std::partial_sum(offsets.begin(), offsets.end(), offsets.begin());
  std::vector<Index> rows(b.rows.size());
  for_each_entry([&](int32_t i, int32_t j) { rows[offsets[j + 1]++] = i; });

  const cs_dl pattern{std::ssize(rows), n, n, offsets.data(), rows.data(), nullptr, -1};
  const Indices tree(cs_dl_etree(&pattern, normal), cs_dl_free);
  const Indices postorder(cs_dl_post(tree.get(), n), cs_dl_free);
  const Indices counts(cs_dl_counts(&pattern, tree.get(), postorder.get(), normal), cs_dl_free);
  if (counts == nullptr) return NoMemory();
  Ordering ordering{std::move(place_of), normal};
  for (int32_t k = 0; k < n; ++k) {
    ordering.place_of[order[postorder[k]]] = k;
    const auto below = static_cast<double>(counts[k] - 1);
    ordering.factor_entries += 2 * below + 1;
    ordering.factor_flops += 2 * below * below;
  }
  return ordering;
}

absl::StatusOr<Ordering> OrderSum(const Columns& b) {
  std::vector<int32_t> order(b.offsets.size() - 1);
  const auto n = static_cast<int32_t>(order.size());
  if (amd_order(n, b.offsets.data(), b.rows.data(), order.data(), nullptr, nullptr) < AMD_OK) {
    return NoMemory();
  }
  return Analyse(b, order, /*normal=*/false);
}

absl::StatusOr<Ordering> OrderProduct(const Columns& b) {
  const auto n = static_cast<int32_t>(b.offsets.size() - 1);
  const size_t room = colamd_recommended(b.offsets.back(), n, n);
  if (room == 0 || room > INT32_MAX) return NoMemory();
  std::vector<int32_t> order = b.offsets;
  std::vector<int32_t> work = b.rows;
  work.resize(room);
  int statistics[COLAMD_STATS];
  if (colamd(n, n, static_cast<int>(room), work.data(), order.data(), nullptr, statistics) == 0) {
    return NoMemory();
  }
  work = std::vector<int32_t>();
  order.pop_back();
  return Analyse(b, order, /*normal=*/true);
}

}  // namespace

int64_t Ordering::factor_bytes() const {
  // A value each, and an index for those of U. The columns of a supernode of L share theirs.
  return static_cast<int64_t>(std::min(10.5 * factor_entries, 1e18)) + 48 * std::ssize(place_of);
}

absl::StatusOr<Ordering> Order(const HostMatrix& a, const Matching& matching) {
  const Columns b = Arrange(a, matching, {});
  SPARSED_ASSIGN_OR_RETURN(Ordering sum, OrderSum(b));
  if (std::ranges::is_sorted(matching.row_of)) return sum;
  absl::StatusOr<Ordering> product = OrderProduct(b);
  if (product.ok() && product->factor_flops <= kMaxCostOfBound * sum.factor_flops) return product;
  return sum;
}

Columns Arrange(const HostMatrix& a, const Matching& matching, std::span<const int32_t> place_of) {
  const auto place = [&](int32_t row) { return place_of.empty() ? row : place_of[row]; };
  std::vector<int32_t> order(a.rows());
  for (int32_t row = 0; row < a.rows(); ++row) order[place(row)] = row;
  const auto for_each_entry = [&](auto visit) {
    for (const int32_t row : order) {
      const bool unused = std::ranges::binary_search(matching.unused, row);
      if (unused) visit(row, row, 1);
      a.ForEachIn(row, [&](int32_t column, double value) {
        if (!unused || column != row) visit(row, column, value);
      });
    }
  };
  Columns b;
  b.offsets.resize(a.rows() + 2);
  for_each_entry(
      [&](int32_t, int32_t column, double) { ++b.offsets[place(matching.row_of[column]) + 2]; });
  std::partial_sum(b.offsets.begin(), b.offsets.end(), b.offsets.begin());
  b.rows.resize(b.offsets.back());
  b.values.resize(b.offsets.back());
  for_each_entry([&](int32_t row, int32_t column, double value) {
    const int32_t at = b.offsets[place(matching.row_of[column]) + 1]++;
    b.rows[at] = place(row);
    b.values[at] =
        std::ldexp(value, matching.row_exponents[row] + matching.column_exponents[column]);
  });
  b.offsets.pop_back();
  return b;
}

}  // namespace sparsed::direct
