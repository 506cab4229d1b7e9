// A kernel cannot be interrupted, and the time of some grows faster than their operands do. These
// refuse a step that would hold a worker for more than minutes of the CPU, or some seconds of a
// GPU, past any cancel or deadline.
#pragma once

#include "server/plan/operation.h"

namespace sparsed {

inline absl::Status CheckMultiplyAdds(double count, double most) {
  if (count <= most) return absl::OkStatus();
  return Error(
      v1::ERROR_REASON_REQUEST_TOO_LARGE,
      "it takes {:.3g} multiply-adds, and on this backend one step may take {:.3g}: split it",
      count, most);
}

inline absl::Status CheckStepLength(double multiply_adds, const Stream& stream) {
  return CheckMultiplyAdds(multiply_adds,
                           stream.device().backend() == Backend::kCuda ? 0x1p46 : 0x1p36);
}

// Each product of two sparse matrices' entries must also be looked up.
inline absl::Status CheckSparseProducts(double products, const Stream& stream) {
  return CheckMultiplyAdds(products, stream.device().backend() == Backend::kCuda ? 0x1p40 : 0x1p34);
}

}  // namespace sparsed
