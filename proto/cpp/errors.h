// The catalogue of sparsed/v1/errors.proto, carried by absl::Status.
#pragma once

#include <string_view>
#include <utility>

#include "absl/status/status.h"
#include "kernels/core/text.h"
#include "sparsed/v1/errors.pb.h"

namespace sparsed {

inline constexpr char kReasonMetadataKey[] = "sparsed-error-reason";

// A status with the code that belongs to `reason`.
absl::Status ErrorWithReason(v1::ErrorReason reason, std::string_view message);

template <typename... Args>
absl::Status Error(v1::ErrorReason reason, fmt::format_string<Args...> format, Args&&... args) {
  return ErrorWithReason(reason, fmt::format(format, std::forward<Args>(args)...));
}

// ERROR_REASON_UNSPECIFIED for a status that was not made from one.
v1::ErrorReason ReasonOf(const absl::Status& status);

// What a client is told. Gives a reason to the errors of the kernels, and cuts the message short.
v1::Error ToMessage(const absl::Status& status);
absl::Status FromMessage(const v1::Error& error);

}  // namespace sparsed
