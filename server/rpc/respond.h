// The steps that every handler shares.
#pragma once

#include <grpcpp/server_context.h>
#include <grpcpp/support/server_callback.h>

#include <functional>

#include "server/rpc/authenticator.h"
#include "server/rpc/call.h"
#include "server/rpc/unread_replies.h"
#include "server/run/executor.h"

namespace sparsed {

// A handler reaches a store only through a Caller, and only this gives one out. Thread-safe.
class Responder {
 public:
  using Context = grpc::CallbackServerContext;

  // The arguments outlive it.
  Responder(const Authenticator& authenticator, Executor& executor, UnreadReplies& unread,
            const Limits& limits)
      : authenticator_(authenticator), executor_(executor), unread_(unread), limits_(limits) {}

  Executor& executor() const { return executor_; }
  const Limits& limits() const { return limits_; }

  // Refuses a call whose token lacks the role, and any call once the device is lost.
  absl::StatusOr<Caller> Admit(const Context* context, v1::Role role) const;

  // Whether the server is calling itself.
  bool IsOwn(const Context* context) const;

  // Answers at once with what `handle` returns, which must not block.
  grpc::ServerUnaryReactor* Now(const Call& call, v1::Role role,
                                absl::FunctionRef<absl::Status(const Caller&)> handle) const;

  // Answers with what `handle` returns on a transfer thread. Executor::Transfer says what `bytes`
  // is.
  grpc::ServerUnaryReactor* Later(const Call& call, v1::Role role, std::optional<int64_t> bytes,
                                  std::function<absl::Status(const Caller&, Stream&)> handle) const;

  // As Executor::HoldReply. A reply that is held for too long ends its call.
  std::shared_ptr<void> HoldReply(Context* context, const Caller& caller, int64_t bytes) const;

 private:
  const Authenticator& authenticator_;
  Executor& executor_;
  UnreadReplies& unread_;
  const Limits& limits_;
};

// Of use until the call is finished.
StillWanted WantedBy(const grpc::CallbackServerContext* context);

// A reactor of any kind that only ends its call.
template <typename Reactor>
class Refusal final : public Reactor {
 public:
  Refusal(const absl::Status& status, const Call& call) { this->Finish(call.End(status)); }
  void OnDone() override { delete this; }
};

}  // namespace sparsed
