// Completes a client's options from the SPARSED_* variables.
#pragma once

#include "absl/status/statusor.h"
#include "client/cpp/options.h"

namespace sparsed {

// Fills in what `options` leaves unset. A variable that is empty counts as absent.
absl::StatusOr<ClientOptions> WithEnvironment(ClientOptions options);

}  // namespace sparsed
