#include "server/rpc/respond.h"

#include <spdlog/spdlog.h>

#include "proto/cpp/errors.h"

namespace sparsed {
namespace {

std::string_view AuthorizationOf(const grpc::CallbackServerContext* context) {
  const auto& metadata = context->client_metadata();
  const auto found = metadata.find("authorization");
  return found != metadata.end() ? std::string_view(found->second.data(), found->second.size())
                                 : "";
}

}  // namespace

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

absl::StatusOr<Caller> Responder::Admit(const Context* context, v1::Role role) const {
  using std::chrono::system_clock;
  SPARSED_ASSIGN_OR_RETURN(Caller caller,
                           gate_.Check(gate_.wants_tokens() ? AuthorizationOf(context) : ""));
  SPARSED_RETURN_IF_ERROR(caller.CheckRole(role, "make, change or delete objects"));
  SPARSED_RETURN_IF_ERROR(executor_.CheckDevice());
  caller.peer = context->peer();
  // All connections to a Unix socket look alike, and must not count as one client.
  if (caller.peer.starts_with("unix")) caller.peer += fmt::format("{}", fmt::ptr(context));
  if (const auto deadline = context->deadline(); deadline != system_clock::time_point::max()) {
    caller.deadline = Clock::now() + (deadline - system_clock::now());
  }
  return caller;
}

grpc::ServerUnaryReactor* Responder::Now(
    Context* context, v1::Role role, absl::FunctionRef<absl::Status(const Caller&)> handle) const {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  const absl::StatusOr<Caller> caller = Admit(context, role);
  reactor->Finish(ToGrpc(caller.ok() ? handle(*caller) : caller.status(), context));
  return reactor;
}

grpc::ServerUnaryReactor* Responder::Later(
    Context* context, v1::Role role, std::optional<int64_t> bytes,
    std::function<absl::Status(const Caller&, Stream&)> handle) const {
  grpc::ServerUnaryReactor* reactor = context->DefaultReactor();
  const auto queue = [&]() -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const Caller caller, Admit(context, role));
    return executor_.Transfer(caller.peer, bytes, [=, handle = std::move(handle)](Stream& stream) {
      reactor->Finish(ToGrpc(handle(caller, stream), context));
    });
  };
  if (const absl::Status queued = queue(); !queued.ok()) reactor->Finish(ToGrpc(queued, context));
  return reactor;
}

std::shared_ptr<void> Responder::HoldReply(Context* context, int64_t bytes) const {
  std::shared_ptr<void> held = executor_.HoldReply(bytes);
  if (bytes >= kLargeReply) unread_.Add(context->c_call(), held);
  return held;
}

}  // namespace sparsed
