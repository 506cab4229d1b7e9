#include "kernels/core/memory_budget.h"

#include "kernels/core/text.h"

namespace sparsed {

absl::Status MemoryBudget::Reserve(int64_t bytes) {
  int64_t used = used_;
  do {
    if (bytes > limit_ - used) {
      return absl::ResourceExhaustedError(
          fmt::format("needs {} but only {} of the {} memory limit is free", FormatBytes(bytes),
                      FormatBytes(limit_ - used), FormatBytes(limit_)));
    }
  } while (!used_.compare_exchange_weak(used, used + bytes));

  int64_t peak = peak_;
  while (peak < used + bytes && !peak_.compare_exchange_weak(peak, used + bytes)) {
  }
  return absl::OkStatus();
}

}  // namespace sparsed
