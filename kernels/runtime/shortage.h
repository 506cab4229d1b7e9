// Tells a lack of memory that others' work may cause from one that no wait would mend.
#pragma once

#include <cstdint>
#include <string>

#include "absl/status/status.h"

namespace sparsed {

inline constexpr char kPassingShortage[] = "sparsed/passing-shortage";

inline bool IsPassingShortage(const absl::Status& status) {
  return status.GetPayload(kPassingShortage).has_value();
}

// "needs 2.0 GiB but only 1.5 GiB", or in bytes if the two would read the same.
std::string FormatShortage(int64_t needed, int64_t available);

}  // namespace sparsed
