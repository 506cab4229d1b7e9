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

  // Waits.
  absl::StatusOr<int64_t> Count(Stream& stream) const {
    int64_t count = 0;
    SPARSED_RETURN_IF_ERROR(stream.CopyToHost(&count, total, sizeof(count)));
    return count;
  }

  const uint32_t* bits;
  const int64_t* before_word;
  const int64_t* total;
};

// Marks the items for which `holds` is true. `memory` gets the arrays.
template <typename Predicate>
absl::StatusOr<Marks> Mark(int64_t items, DeviceArray& memory, Stream& stream, Predicate holds) {
  const int64_t words = CeilDiv(items, 32) + 1;
  SPARSED_ASSIGN_OR_RETURN(memory, stream.Allocate(DType::kI64, words + CeilDiv(words, 2)));
  int64_t* before = memory.data<int64_t>();
  auto* bits = reinterpret_cast<uint32_t*>(before + words);
  SPARSED_RETURN_IF_ERROR(PackBits(
      items, words, stream, holds, SPARSED_LAMBDA(int64_t word, uint32_t packed) {
        bits[word] = packed;
        before[word] = CountBits(packed);
      }));
  SPARSED_RETURN_IF_ERROR(ExclusiveSum(before, words, stream));
  return Marks{bits, before, before + words - 1};
}

}  // namespace sparsed::SPARSED_BACKEND
