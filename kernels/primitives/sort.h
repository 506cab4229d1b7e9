// A radix sort of keys with their values, on either backend.
#pragma once

#include <bit>

#include "kernels/core/status.h"
#include "kernels/runtime/dispatch.h"

namespace sparsed {

// Two i64 arrays of one size. The keys are read as unsigned.
struct Pairs {
  static absl::StatusOr<Pairs> Allocate(int64_t size, Stream& stream) {
    Pairs pairs;
    SPARSED_ASSIGN_OR_RETURN(pairs.keys, stream.Allocate(DType::kI64, size));
    SPARSED_ASSIGN_OR_RETURN(pairs.values, stream.Allocate(DType::kI64, size));
    return pairs;
  }

  DeviceArray keys;
  DeviceArray values;
};

// The bits that tell the numbers below `extent` apart.
constexpr int BitsFor(int64_t extent) {
  return extent <= 2 ? 1 : static_cast<int>(std::bit_width(static_cast<uint64_t>(extent - 1)));
}

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

// Sorts stably by keys that are below 2^bits. It takes as much memory again, and may leave other
// arrays in `pairs`.
absl::Status SortPairs(Pairs& pairs, int bits, Stream& stream);

)
// clang-format on

}  // namespace sparsed
