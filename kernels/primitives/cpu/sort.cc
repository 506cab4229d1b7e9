#include "kernels/primitives/sort.h"

#include <array>
#include <numeric>

#include "kernels/core/parallel.h"

namespace sparsed::cpu {

// A counting sort for each digit, from the lowest.
absl::Status SortPairs(Pairs& pairs, int bits, Stream& stream) {
  constexpr int kDigitBits = 11;
  const int64_t count = pairs.keys.size();
  SPARSED_ASSIGN_OR_RETURN(Pairs other, Pairs::Allocate(count, stream));
  for (int shift = 0; shift < bits; shift += kDigitBits) {
    SPARSED_RETURN_IF_ERROR(CheckInterrupt());
    const uint64_t* keys = pairs.keys.data<uint64_t>();
    const auto digit = [&](int64_t i) { return keys[i] >> shift & ((1 << kDigitBits) - 1); };
    std::array<int64_t, 1 << kDigitBits> next = {};
    for (int64_t i = 0; i < count; ++i) ++next[digit(i)];
    std::exclusive_scan(next.begin(), next.end(), next.begin(), int64_t{0});
    for (int64_t i = 0; i < count; ++i) {
      const int64_t to = next[digit(i)]++;
      other.keys.data<uint64_t>()[to] = keys[i];
      other.values.data<int64_t>()[to] = pairs.values.data<int64_t>()[i];
    }
    std::swap(pairs, other);
  }
  return absl::OkStatus();
}

}  // namespace sparsed::cpu
