// Text is parsed as f64. This keeps the integers that f64 rounds, so that i64 values stay exact.
#pragma once

#include <cmath>
#include <cstdint>
#include <string_view>
#include <vector>

#include "absl/status/statusor.h"
#include "kernels/core/host_array.h"

namespace sparsed::formats {

inline bool MayBeRounded(double number) { return std::fabs(number) >= 0x1p53; }

// Whether `text`, which was parsed as `number`, is an integer in plain digits that differs from it.
bool IsRoundedInteger(std::string_view text, double number);

// The rounded integers among a run of numbers.
class RoundedIntegers {
 public:
  // `text` passes IsRoundedInteger, and `position` is past the last one. Returns false, and keeps
  // nothing, if i64 cannot hold it either.
  bool Add(int64_t position, std::string_view text);

  // Takes those of a later run, which starts at position `start`.
  void Append(const RoundedIntegers& later, int64_t start);

  bool empty() const { return integers_.empty(); }

  // The whole run, given in f64, as exact i64. Refuses a number that is no i64.
  absl::StatusOr<HostArray> Restore(const HostArray& numbers) const;

 private:
  struct Integer {
    int64_t position;
    int64_t value;
  };

  std::vector<Integer> integers_;
};

}  // namespace sparsed::formats
