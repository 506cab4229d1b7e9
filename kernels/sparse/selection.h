#pragma once

#include <cstdint>

namespace sparsed {

// The entries that Select keeps: those whose column - row is from `lowest` to `highest`, and whose
// magnitude is not `threshold` or less.
struct Selection {
  int64_t lowest = INT64_MIN;
  int64_t highest = INT64_MAX;
  bool diagonal = true;  // False drops it, whatever the bounds.
  double threshold = -1;
};

}  // namespace sparsed
