// The time of some steps grows faster than their operands do. These refuse one that would hold a
// GPU for more than some seconds, since a kernel there cannot be interrupted. On the CPU a kernel
// stops at a deadline or a cancellation, and the bound keeps it from holding a worker beyond
// minutes.
#pragma once

#include <algorithm>

#include "server/plan/operation.h"

namespace sparsed {

// An estimate as Kernel::cost, which leaves room to add several.
inline int64_t BoundedCost(double bytes) {
  return static_cast<int64_t>(std::clamp(bytes, 0.0, 0x1p60));
}

inline absl::Status CheckMultiplyAdds(double count, double limit) {
  if (count <= limit) return absl::OkStatus();
  return Error(
      v1::ERROR_REASON_REQUEST_TOO_LARGE,
      "it takes {:.3g} multiply-adds, and on this backend one step may take {:.3g}: split it",
      count, limit);
}

inline absl::Status CheckStepLength(double multiply_adds, const Stream& stream) {
  return CheckMultiplyAdds(multiply_adds,
                           stream.device().backend() == Backend::kCuda ? 0x1p46 : 0x1p36);
}

// The limit is lower for SpGEMM, which also looks up where each product belongs.
inline absl::Status CheckSparseProducts(double products, const Stream& stream) {
  return CheckMultiplyAdds(products, stream.device().backend() == Backend::kCuda ? 0x1p40 : 0x1p34);
}

}  // namespace sparsed
