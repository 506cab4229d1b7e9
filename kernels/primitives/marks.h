// Stream compaction for the files of a portable folder: marks some items, and gives each its place
// among the marked. It takes three bits an item.
#pragma once

#include "kernels/primitives/portable.h"

namespace sparsed::SPARSED_BACKEND {

struct Marks {
  SPARSED_DEVICE bool Has(int64_t item) const { return (bits[item / 32] >> item % 32 & 1) != 0; }
  // The marked items before this one, which may be one past the last.
  SPARSED_DEVICE int64_t Before(int64_t item) const {
    return before_word[item / 32] + CountBits(bits[item / 32] & ((1U << item % 32) - 1));
  }

  const uint32_t* bits;
  const int64_t* before_word;
  int64_t count;
};

// Marks the items for which `holds` is true, and waits for their count. `memory` gets the arrays.
template <typename Predicate>
absl::StatusOr<Marks> Mark(int64_t items, DeviceArray& memory, Stream& stream, Predicate holds) {
  const int64_t words = items / 32 + 1;
  SPARSED_ASSIGN_OR_RETURN(memory, stream.Allocate(DType::kI64, words + 1 + CeilDiv(words, 2)));
  int64_t* before = memory.data<int64_t>();
  auto* bits = reinterpret_cast<uint32_t*>(before + words + 1);
  SPARSED_RETURN_IF_ERROR(FillBits(bits, words, items, stream, holds));
  SPARSED_RETURN_IF_ERROR(ForEach(
      words + 1, stream,
      SPARSED_LAMBDA(int64_t i) { before[i] = i < words ? CountBits(bits[i]) : 0; }));
  SPARSED_RETURN_IF_ERROR(ExclusiveSum(before, words + 1, stream));
  SPARSED_ASSIGN_OR_RETURN(const int64_t count, stream.ReadIndex(memory, words));
  return Marks{bits, before, count};
}

}  // namespace sparsed::SPARSED_BACKEND
