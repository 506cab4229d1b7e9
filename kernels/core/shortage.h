// Tells a lack of memory that others' work may cause from one that no wait would mend.
#pragma once

#include "absl/status/status.h"

namespace sparsed {

inline constexpr char kPassingShortage[] = "sparsed/passing-shortage";

inline bool IsPassingShortage(const absl::Status& status) {
  return status.GetPayload(kPassingShortage).has_value();
}

}  // namespace sparsed
