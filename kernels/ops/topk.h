// The largest elements of each row. NaN counts as larger than any number, the two zeros are equal,
// and of equal elements the one with the lower index comes first. Both backends give the same bits.
#pragma once

#include <optional>
#include <vector>

#include "kernels/sparse/build.h"
#include "kernels/sparse/reduce.h"

namespace sparsed {

// `k` elements for each row of `x`, the best first. k <= length <= kMaxDimension. Does not wait.
absl::StatusOr<Picked> TopK(const DeviceArray& x, int64_t rows, int64_t length, int64_t k,
                            bool smallest, Stream& stream);

// The same among the stored entries. A row with too few ends in the index -1 and the worse
// infinity.
absl::StatusOr<Picked> TopK(const Csr& a, int64_t k, bool smallest, Stream& stream);

// About the most that either takes beside its result.
double TopKScratchBytes(int64_t entries, int64_t rows, int64_t k);

// Which entries of each row stay: of those whose magnitude is not `larger_than` or less, the
// `top_k` largest.
struct Pruning {
  std::optional<double> larger_than;
  std::optional<int64_t> top_k;

  bool any() const { return larger_than || top_k; }
};

// Waits.
absl::StatusOr<Csr> Prune(const Csr& a, const Pruning& pruning, Stream& stream);

// Prune of Spgemm, bit for bit, a block of rows at a time. Beside twice its result it takes at most
// about kScratchBytes, and less if memory is short, unless the product of one row needs more.
class PrunedProduct {
 public:
  static constexpr int64_t kScratchBytes = int64_t{1} << 30;

  // The factors have one type, and shapes that fit.
  PrunedProduct(Csr a, Csr b, Pruning pruning)
      : a_(std::move(a)), b_(std::move(b)), pruning_(pruning) {}

  // Computes the next block, which takes a GPU a few milliseconds. Returns with the stream idle, so
  // the next call may take another.
  absl::Status Advance(Stream& stream);
  // Once it is done.
  absl::StatusOr<Csr> Finish(Stream& stream);

  bool done() const { return !blocks_.empty() && finished_rows_ == a_.pattern.rows; }
  int64_t finished_rows() const { return finished_rows_; }
  int64_t rows() const { return a_.pattern.rows; }
  int64_t entries() const { return entries_; }
  // "windows" if every block was summed on chip, and otherwise "row-blocks".
  const char* algorithm() const { return all_in_windows_ ? "windows" : "row-blocks"; }

 private:
  absl::StatusOr<Csr> NextBlock(Stream& stream);

  Csr a_;
  Csr b_;
  Pruning pruning_;
  DeviceArray products_before_;  // For each row.
  std::vector<PlacedBlock> blocks_;
  int64_t finished_rows_ = 0;
  int64_t entries_ = 0;
  bool all_in_windows_ = true;
};

}  // namespace sparsed
