// The fields that Select and Spgemm share.
#pragma once

#include "kernels/core/text.h"
#include "kernels/ops/topk.h"

namespace sparsed {

template <typename Message>
absl::StatusOr<Pruning> PruningOf(const Message& op) {
  if (op.top_k() < 0) return Invalid("top_k is zero or more, not {}", op.top_k());
  if (std::isnan(op.larger_than())) return Invalid("larger_than is a number, not NaN");
  Pruning pruning;
  if (op.has_top_k()) pruning.top_k = op.top_k();
  if (op.has_larger_than()) pruning.larger_than = op.larger_than();
  return pruning;
}

// About how many of a matrix's entries stay.
inline double LikelyKept(double entries, int64_t rows, const Pruning& pruning) {
  return pruning.top_k ? std::min(entries, 1.0 * rows * *pruning.top_k) : entries;
}

}  // namespace sparsed
