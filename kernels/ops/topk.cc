#include "kernels/ops/topk.h"

#include <algorithm>

#include "kernels/ops/sparse.h"
#include "kernels/ops/spgemm.h"
#include "kernels/topk/cuda/tuning.h"
#include "kernels/topk/cuda/windows.h"
#include "kernels/topk/kernels.h"

namespace sparsed {
namespace {

// The products of a block: about a time slice of work in windows, and a few on the CPU.
[[maybe_unused]] constexpr int64_t kProductsInWindows = int64_t{1} << 29;
constexpr int64_t kProductsOnCpu = int64_t{1} << 22;
// However short memory is. Smaller blocks would be all overhead.
constexpr int64_t kLeastScratchBytes = 1 << 18;

// An entry of the block's product, and its copy once the small ones are dropped.
constexpr int64_t kBytesPerProduct = 32;
// Ranking or sorting long rows takes a radix sort's keys and values, twice.
constexpr int64_t kSortBytesPerProduct = 32;

}  // namespace

absl::StatusOr<Picked> TopK(const DeviceArray& x, int64_t rows, int64_t length, int64_t k,
                            bool smallest, Stream& stream) {
  return SPARSED_DISPATCH(stream, TopK(x, rows, length, k, smallest, stream));
}

absl::StatusOr<Picked> TopK(const Csr& a, int64_t k, bool smallest, Stream& stream) {
  return SPARSED_DISPATCH(stream, TopK(a, k, smallest, stream));
}

double TopKScratchBytes(int64_t entries, int64_t rows, int64_t k) {
  const bool sorts = k > cuda::topk::RankTuning::kMaxListed;
  return 4.0 * rows * k + (sorts ? 1.0 * kSortBytesPerProduct : 1) * entries;
}

absl::StatusOr<Csr> Prune(const Csr& a, const Pruning& pruning, Stream& stream) {
  Csr kept = a;
  if (pruning.larger_than) {
    SPARSED_ASSIGN_OR_RETURN(kept, Select(a, {.threshold = *pruning.larger_than}, stream));
  }
  if (!pruning.top_k || *pruning.top_k >= a.pattern.columns) return kept;
  return SPARSED_DISPATCH(stream, KeepLargest(kept, *pruning.top_k, stream));
}

absl::StatusOr<Csr> PrunedProduct::NextBlock(Stream& stream) {
  const bool on_gpu = stream.device().backend() == Backend::kCuda;
  // Half of the room is left to the result.
  const int64_t bytes =
      std::max(stream.device().budget().Room(2 * kScratchBytes) / 2, kLeastScratchBytes);
  const int64_t k = pruning_.top_k.value_or(0);
  const int64_t entries =
      bytes / (kBytesPerProduct + (k > kLongestCountedRow ? kSortBytesPerProduct : 0));
  const auto find = [&](int64_t max_rows, int64_t max_products) {
    return SPARSED_DISPATCH(stream, FindRowBlock(a_.pattern, products_before_, finished_rows_,
                                                 max_rows, max_products, stream));
  };
  const auto take = [&](const RowBlock& block) -> absl::StatusOr<Csr> {
    if (block.rows == rows()) return a_;
    return TakeRows(a_, Indices::Range(finished_rows_, block.rows), stream);
  };
#ifdef SPARSED_WITH_CUDA
  if (on_gpu && k > 0) {
    SPARSED_ASSIGN_OR_RETURN(const RowBlock block, find(entries / k, kProductsInWindows));
    if (block.entries <= entries && cuda::SuitsWindows(block, b_, k)) {
      SPARSED_ASSIGN_OR_RETURN(const Csr part, take(block));
      return cuda::BestInWindows(part, block.longest, b_, k, entries,
                                 pruning_.larger_than.value_or(-1), stream);
    }
  }
#endif
  all_in_windows_ = false;
  const int64_t products = on_gpu ? entries : std::min(entries, kProductsOnCpu);
  SPARSED_ASSIGN_OR_RETURN(const RowBlock block, find(products / 4, products));
  SPARSED_ASSIGN_OR_RETURN(const Csr part, take(block));
  SPARSED_ASSIGN_OR_RETURN(const Csr product, Spgemm(part, b_, stream));
  return Prune(product, pruning_, stream);
}

absl::Status PrunedProduct::Advance(Stream& stream) {
  if (blocks_.empty()) {
    SPARSED_ASSIGN_OR_RETURN(
        products_before_,
        SPARSED_DISPATCH(stream, CountProductsBefore(a_.pattern, b_.pattern, stream)));
  }
  SPARSED_ASSIGN_OR_RETURN(Csr block, rows() == 0 ? Spgemm(a_, b_, stream) : NextBlock(stream));
  entries_ += block.pattern.entries();
  const int64_t first = std::exchange(finished_rows_, finished_rows_ + block.pattern.rows);
  blocks_.push_back({std::move(block), first, 0});
  return stream.Synchronize();
}

absl::StatusOr<Csr> PrunedProduct::Finish(Stream& stream) {
  if (blocks_.size() == 1) return blocks_.front().matrix;
  return JoinBlocks(blocks_, rows(), b_.pattern.columns, stream);
}

}  // namespace sparsed
