// What a client takes from the environment.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"

namespace sparsed {

// Fills in what `options` leaves unset. A variable that is empty counts as absent.
absl::StatusOr<ClientOptions> WithEnvironment(ClientOptions options);

// The variable TRACEPARENT. Empty if it is not a valid W3C trace context.
std::string TraceParent();

}  // namespace sparsed
