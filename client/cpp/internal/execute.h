// Sends a batch so that it takes effect once, however often the connection breaks.
#pragma once

#include "client/cpp/internal/connection.h"

namespace sparsed {

BatchEffects EffectsOf(const google::protobuf::RepeatedPtrField<v1::Step>& steps);

absl::StatusOr<v1::ExecuteResponse> ExecuteOnce(Connection& connection, v1::ExecuteRequest request,
                                                const CallOptions& options);

}  // namespace sparsed
