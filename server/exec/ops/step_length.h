// A kernel cannot be interrupted, and the time of some grows faster than their operands do.
#pragma once

#include "server/exec/operation.h"

namespace sparsed {

// Refuses a step that would hold a worker for more than about a minute of the CPU, or some seconds
// of a GPU, past any cancel or deadline.
inline absl::Status CheckStepLength(double multiply_adds, const Stream& stream) {
  const double most = stream.device().backend() == Backend::kCuda ? 0x1p46 : 0x1p36;
  if (multiply_adds <= most) return absl::OkStatus();
  return Error(
      v1::ERROR_REASON_REQUEST_TOO_LARGE,
      "it takes {:.3g} multiply-adds, and on this backend one step may take {:.3g}: split it",
      multiply_adds, most);
}

}  // namespace sparsed
