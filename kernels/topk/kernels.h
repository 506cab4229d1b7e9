// The kernels of kernels/ops/topk.h, on either backend. Elements rank by OrderedKey, and equal ones
// by their place in the row.
#pragma once

#include "kernels/runtime/dispatch.h"
#include "kernels/sparse/reduce.h"

namespace sparsed {

// The rows of a dense array or of a pattern, for code that serves both. Each has fewer than 2^31
// entries.
class AnyRows {
 public:
  AnyRows(int64_t count, int64_t length)
      : rows(count), entries_(count * length), longest_(length), equal_(true) {}
  explicit AnyRows(const CsrPattern& pattern)
      : rows(pattern.rows),
        offsets_(pattern.offsets),
        entries_(pattern.entries()),
        longest_(pattern.entries()) {}

  SPARSED_HOST_DEVICE int64_t Offset(int64_t row) const {
    return equal_ ? row * longest_ : offsets_[row];
  }
  int64_t entries() const { return entries_; }
  bool are_equal() const { return equal_; }
  // No row is longer.
  int64_t longest() const { return longest_; }

  int64_t rows;

 private:
  OffsetsView offsets_;
  int64_t entries_;
  int64_t longest_;
  bool equal_ = false;
};

// Asks for the places within each row of its k best elements, the best first. Those of a row go to
// `places` from results.Offset(row) on, and are fewer if the row is shorter.
struct Ranking {
  AnyRows rows;
  DeviceArray values;
  int64_t k;  // At least 1.
  bool smallest;
  AnyRows results;
  int32_t* places;
};

// Some rows of the left factor of a product.
struct RowBlock {
  int64_t rows = 0;
  int64_t entries = 0;
  int64_t longest = 0;
  int64_t products = 0;
};

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

absl::Status RankRows(const Ranking& ranking, Stream& stream);

// kernels/ops/topk.h has the contracts of these three.
absl::StatusOr<Picked> TopK(const DeviceArray& x, int64_t rows, int64_t length, int64_t k,
                            bool smallest, Stream& stream);
absl::StatusOr<Picked> TopK(const Csr& a, int64_t k, bool smallest, Stream& stream);
absl::StatusOr<Csr> KeepLargest(const Csr& a, int64_t k, Stream& stream);

// Element i counts the products in the rows of a * b before row i, up to i == a.rows.
absl::StatusOr<DeviceArray> CountProductsBefore(const CsrPattern& a, const CsrPattern& b,
                                                Stream& stream);

// The most rows from `first` on that stay within both limits, but at least one. Waits.
absl::StatusOr<RowBlock> FindRowBlock(const CsrPattern& a, const DeviceArray& products_before,
                                      int64_t first, int64_t max_rows, int64_t max_products,
                                      Stream& stream);

)
// clang-format on

}  // namespace sparsed
