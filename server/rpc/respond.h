// The steps that every handler shares.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <functional>

#include "server/exec/executor.h"
#include "server/rpc/gate.h"
#include "server/rpc/unread_replies.h"

namespace sparsed {

// What a client is told of a failure. One that is the server's own fault is logged too.
v1::Error Report(const absl::Status& status);

// Also puts a failure's reason in the call's trailing metadata.
grpc::Status ToGrpc(const absl::Status& status, grpc::CallbackServerContext* context);

// A handler reaches a store only through a Caller, and only this gives one out. Thread-safe.
class Responder {
 public:
  using Context = grpc::CallbackServerContext;

  // The arguments outlive it.
  Responder(const Gate& gate, Executor& executor, UnreadReplies& unread)
      : gate_(gate), executor_(executor), unread_(unread) {}

  Executor& executor() const { return executor_; }

  // Refuses a call whose token lacks the role, and any call once the device is lost.
  absl::StatusOr<Caller> Admit(const Context* context, v1::Role role) const;

  // Answers at once with what `handle` returns, which must not block.
  grpc::ServerUnaryReactor* Now(Context* context, v1::Role role,
                                absl::FunctionRef<absl::Status(const Caller&)> handle) const;

  // Answers with what `handle` returns on a transfer thread. Executor::Transfer says what `bytes`
  // is.
  grpc::ServerUnaryReactor* Later(Context* context, v1::Role role, std::optional<int64_t> bytes,
                                  std::function<absl::Status(const Caller&, Stream&)> handle) const;

  // As Executor::HoldReply. A large reply that is held for too long ends its call.
  std::shared_ptr<void> HoldReply(Context* context, int64_t bytes) const;

 private:
  const Gate& gate_;
  Executor& executor_;
  UnreadReplies& unread_;
};

// A reactor of any kind that only ends its call.
template <typename Reactor>
class Refusal final : public Reactor {
 public:
  Refusal(const absl::Status& status, grpc::CallbackServerContext* context) {
    this->Finish(ToGrpc(status, context));
  }
  void OnDone() override { delete this; }
};

}  // namespace sparsed
