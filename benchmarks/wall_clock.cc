#include "benchmarks/wall_clock.h"

#include <chrono>
#include <cstring>

#include "kernels/core/status.h"

namespace sparsed::bench {

using Clock = std::chrono::steady_clock;

absl::Status Sample(const Call& call, int count, Samples& samples) {
  for (int i = 0; i < count; ++i) {
    const Clock::time_point start = Clock::now();
    SPARSED_RETURN_IF_ERROR(call());
    samples.push_back(std::chrono::duration<double, std::micro>(Clock::now() - start).count());
  }
  return absl::OkStatus();
}

absl::StatusOr<std::pair<double, double>> Medians(const Call& first, const Call& second, int turns,
                                                  int calls_a_turn) {
  SPARSED_RETURN_IF_ERROR(first());
  SPARSED_RETURN_IF_ERROR(second());
  std::pair<Samples, Samples> samples;
  for (int turn = 0; turn < turns; ++turn) {
    SPARSED_RETURN_IF_ERROR(Sample(first, calls_a_turn, samples.first));
    SPARSED_RETURN_IF_ERROR(Sample(second, calls_a_turn, samples.second));
  }
  return std::pair{Quantile(samples.first, 0.5), Quantile(samples.second, 0.5)};
}

absl::Status CheckSameBytes(const HostArray& a, const HostArray& b) {
  if (a.bytes() == b.bytes() && std::memcmp(a.data(), b.data(), a.bytes()) == 0) {
    return absl::OkStatus();
  }
  return absl::InternalError("the result differs from the expected one");
}

}  // namespace sparsed::bench
