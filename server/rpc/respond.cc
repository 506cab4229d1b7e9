#include "server/rpc/respond.h"

#include "proto/cpp/errors.h"

namespace sparsed {

bool Responder::IsOwn(const Context* context) const {
  return MetadataOf(context, "authorization") == authenticator_.own_authorization();
}

absl::StatusOr<Caller> Responder::Admit(const Context* context, v1::Role role) const {
  using std::chrono::system_clock;
  SPARSED_ASSIGN_OR_RETURN(
      Caller caller,
      authenticator_.Check(authenticator_.wants_tokens() ? MetadataOf(context, "authorization")
                                                         : ""));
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
    const Call& call, v1::Role role, absl::FunctionRef<absl::Status(const Caller&)> handle) const {
  grpc::ServerUnaryReactor* reactor = call.context()->DefaultReactor();
  const absl::StatusOr<Caller> caller = Admit(call.context(), role);
  reactor->Finish(call.End(caller.ok() ? handle(*caller) : caller.status()));
  return reactor;
}

grpc::ServerUnaryReactor* Responder::Later(
    const Call& call, v1::Role role, std::optional<int64_t> bytes,
    std::function<absl::Status(const Caller&, Stream&)> handle) const {
  grpc::ServerUnaryReactor* reactor = call.context()->DefaultReactor();
  const auto queue = [&]() -> absl::Status {
    SPARSED_ASSIGN_OR_RETURN(const Caller caller, Admit(call.context(), role));
    return executor_.Transfer(caller, bytes, [=, handle = std::move(handle)](Stream& stream) {
      reactor->Finish(call.End(handle(caller, stream)));
    });
  };
  if (const absl::Status queued = queue(); !queued.ok()) reactor->Finish(call.End(queued));
  return reactor;
}

std::shared_ptr<void> Responder::HoldReply(Context* context, const Caller& caller,
                                           int64_t bytes) const {
  std::shared_ptr<void> held = executor_.HoldReply(caller, bytes);
  unread_.Add(context->c_call(), held);
  return held;
}

StillWanted WantedBy(const grpc::CallbackServerContext* context) {
  return [context] {
    return context->IsCancelled()
               ? Error(v1::ERROR_REASON_CANCELLED, "cancelled; nothing was changed")
               : absl::OkStatus();
  };
}

}  // namespace sparsed
