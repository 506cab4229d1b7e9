// The steps that every handler shares.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <functional>

#include "server/exec/executor.h"

namespace sparsed {

// What a client is told of a failure. One that is the server's own fault is logged too.
v1::Error Report(const absl::Status& status);

// Also puts a failure's reason in the call's trailing metadata.
grpc::Status ToGrpc(const absl::Status& status, grpc::CallbackServerContext* context);

Caller CallerOf(const grpc::CallbackServerContext* context);

// Answers at once with what `handle` returns, which must not block.
grpc::ServerUnaryReactor* Respond(grpc::CallbackServerContext* context,
                                  absl::FunctionRef<absl::Status()> handle);

// Answers with what `handle` returns on a transfer thread. Executor::Transfer says what `bytes` is.
grpc::ServerUnaryReactor* RespondLater(grpc::CallbackServerContext* context, Executor& executor,
                                       std::optional<int64_t> bytes,
                                       std::function<absl::Status(Stream&)> handle);

}  // namespace sparsed
