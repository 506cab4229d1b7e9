#include "kernels/core/parallel.h"

#include <tbb/blocked_range.h>
#include <tbb/global_control.h>
#include <tbb/info.h>
#include <tbb/parallel_for.h>

#include <algorithm>
#include <utility>

#include "kernels/core/cgroup.h"

namespace sparsed {
namespace {

using Range = tbb::blocked_range<int64_t>;

// The first call decides. Zero asks for the CPU quota: TBB heeds the affinity mask alone.
int FixCoreCount(int64_t wanted) {
  static const int count = [&] {
    const int64_t cores = tbb::info::default_concurrency();
    const int64_t most = wanted > 0 ? wanted : ReadCgroupLimits().cores.value_or(cores);
    return static_cast<int>(std::min(most, cores));
  }();
  // Never destroyed, since loops may still run while the process exits.
  [[maybe_unused]] static const auto* const control =
      new tbb::global_control(tbb::global_control::max_allowed_parallelism, count);
  return count;
}

thread_local const InterruptWhen* interruption = nullptr;

}  // namespace

void ParallelFor(int64_t count, int64_t grain, absl::FunctionRef<void(int64_t, int64_t)> body) {
  if (count <= 0) return;
  if (count <= grain || CoreCount() == 1) {
    body(0, count);
    return;
  }
  tbb::parallel_for(Range(0, count, grain),
                    [&](const Range& range) { body(range.begin(), range.end()); });
}

InterruptWhen::InterruptWhen(absl::FunctionRef<absl::Status()> check)
    : check_(check), outer_(std::exchange(interruption, this)) {}

InterruptWhen::~InterruptWhen() { interruption = outer_; }

absl::Status CheckInterrupt() {
  return interruption == nullptr ? absl::OkStatus() : interruption->check_();
}

absl::Status InterruptibleFor(int64_t count, int64_t grain,
                              absl::FunctionRef<void(int64_t, int64_t)> body) {
  const InterruptWhen* const callers = interruption;
  ParallelFor(count, grain, [&](int64_t begin, int64_t end) {
    const InterruptWhen* const own = std::exchange(interruption, callers);
    for (int64_t first = begin; first < end; first += grain) {
      if (count > grain && Interrupted()) break;
      body(first, std::min(first + grain, end));
    }
    interruption = own;
  });
  return CheckInterrupt();
}

int CoreCount() { return FixCoreCount(0); }

void SetCoreCount(int64_t count) { FixCoreCount(count); }

}  // namespace sparsed
