#include "server/rpc/respond.h"

#include <spdlog/spdlog.h>

#include "proto/cpp/errors.h"

namespace sparsed {

v1::Error Report(const absl::Status& status) {
  v1::Error error = ToMessage(status);
  const bool ours = error.reason() == v1::ERROR_REASON_INTERNAL;
  spdlog::log(ours ? spdlog::level::err : spdlog::level::debug, "a call failed: {}",
              error.message());
  return error;
}

grpc::Status ToGrpc(const absl::Status& status, grpc::CallbackServerContext* context) {
  if (status.ok()) return grpc::Status::OK;
  const v1::Error error = Report(status);
  context->AddTrailingMetadata(kReasonMetadataKey, v1::ErrorReason_Name(error.reason()));
  return {static_cast<grpc::StatusCode>(error.code()), error.message()};
}

Caller CallerOf(const grpc::CallbackServerContext* context) {
  using std::chrono::system_clock;
  Caller caller{context->peer()};
  // All connections to a Unix socket look alike, and must not count as one client.
  if (caller.peer.starts_with("unix")) caller.peer += fmt::format("{}", fmt::ptr(context));
  if (const auto deadline = context->deadline(); deadline != system_clock::time_point::max()) {
    caller.deadline = Clock::now() + (deadline - system_clock::now());
  }
  return caller;
}

grpc::ServerUnaryReactor* Respond(grpc::CallbackServerContext* context,
                                  absl::FunctionRef<absl::Status()> handle) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  reactor->Finish(ToGrpc(handle(), context));
  return reactor;
}

grpc::ServerUnaryReactor* RespondLater(grpc::CallbackServerContext* context, Executor& executor,
                                       std::optional<int64_t> bytes,
                                       std::function<absl::Status(Stream&)> handle) {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  const absl::Status queued =
      executor.Transfer(CallerOf(context).peer, bytes,
                        [reactor, context, handle = std::move(handle)](Stream& stream) {
                          reactor->Finish(ToGrpc(handle(stream), context));
                        });
  if (!queued.ok()) reactor->Finish(ToGrpc(queued, context));
  return reactor;
}

}  // namespace sparsed
