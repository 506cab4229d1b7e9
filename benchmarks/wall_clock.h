// Times calls to a server as its client sees them, in microseconds, and checks what they return.
#pragma once

#include <utility>
#include <vector>

#include "benchmarks/gpu_timer.h"

namespace sparsed::bench {

using Samples = std::vector<double>;

// Adds `count` times to `samples`.
absl::Status Sample(const Call& call, int count, Samples& samples);

// The medians of two calls, which take turns so that a change in the machine's mood hits both.
absl::StatusOr<std::pair<double, double>> Medians(const Call& first, const Call& second, int turns,
                                                  int calls_a_turn);

absl::Status CheckSameBytes(const HostArray& a, const HostArray& b);

}  // namespace sparsed::bench
