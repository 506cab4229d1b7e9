// What a client takes from the environment.
#pragma once

#include <string>

#include "absl/status/statusor.h"
#include "client/cpp/options.h"

namespace sparsed {

// Fills in what `options` leaves unset. A variable that is empty counts as absent.
absl::StatusOr<ClientOptions> WithEnvironment(ClientOptions options);

// The variable TRACEPARENT. Empty if it could be no W3C trace context, which is then to be ignored.
std::string TraceParent();

}  // namespace sparsed
