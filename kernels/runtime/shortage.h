// Describes an allocation that did not fit.
#pragma once

#include <cstdint>
#include <optional>
#include <string>

#include "absl/status/status.h"

namespace sparsed {

// Marks a failed allocation as one that would succeed if `bytes` more were free.
void SetShortfall(absl::Status& failure, int64_t bytes);
// Empty for any other failure, such as an allocation past a quota or larger than the whole limit.
std::optional<int64_t> ShortfallOf(const absl::Status& failure);

// "needs 2.0 GiB but only 1.5 GiB", or in bytes if the two would read the same.
std::string FormatShortage(int64_t needed, int64_t available);

}  // namespace sparsed
