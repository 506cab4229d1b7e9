#include "server/rpc/execute_calls.h"

#include <mutex>
#include <optional>

namespace sparsed {
namespace {

class ExecuteCall final : public grpc::ServerUnaryReactor {
 public:
  // gRPC calls a reactor of ours on yet another thread. Its own needs none, so that one answers a
  // batch which has ended by the time Execute returns.
  grpc::ServerUnaryReactor* Start(grpc::CallbackServerContext* context, const Responder& responder,
                                  const Caller& caller, v1::ExecuteRequest request,
                                  v1::ExecuteResponse* response) {
    const auto on_reply = [=, this, &responder](Reply reply) {
      status_ = ToGrpc(reply.status(), context);
      if (reply.ok()) *response = *std::move(reply);
      if (const int64_t bytes = response->ByteSizeLong(); bytes >= kLargeReply)
        unsent_ = responder.HoldReply(context, bytes);
      if (other_came_first_.exchange(true)) Finish(status_);
    };
    cancel_ = responder.executor().Execute(std::make_shared<v1::ExecuteRequest>(std::move(request)),
                                           caller, on_reply);
    if (!other_came_first_.exchange(true)) return this;
    if (unsent_.has_value()) {
      Finish(status_);
      return this;
    }
    grpc::ServerUnaryReactor* plain = context->DefaultReactor();
    plain->Finish(status_);
    delete this;
    return plain;
  }

  void OnCancel() override { cancel_(); }
  void OnDone() override { delete this; }

 private:
  Cancel cancel_;
  grpc::Status status_;
  std::optional<std::shared_ptr<void>> unsent_;
  std::atomic<bool> other_came_first_ = false;  // Of the reply and the return from Execute.
};

// A pipeline of three places: one request is read ahead, one runs, and one reply is written.
// Nothing moves into a place that is taken, so a client that does not read its replies is not read
// either.
class ExecuteStreamCall final
    : public grpc::ServerBidiReactor<v1::ExecuteStreamRequest, v1::ExecuteStreamResponse>,
      public std::enable_shared_from_this<ExecuteStreamCall> {
 public:
  ExecuteStreamCall(grpc::CallbackServerContext* context, const Responder& responder)
      : context_(context), responder_(responder) {}

  void Start() {
    self_ = shared_from_this();
    StartRead(&incoming_);
  }

  void OnReadDone(bool ok) override {
    Change([&] { (ok ? has_request_ : read_all_) = true; });
  }
  void OnWriteDone(bool ok) override {
    Change([&] {
      outgoing_.Clear();
      unsent_.reset();
      writing_ = false;
      broken_ |= !ok;
    });
  }
  void OnCancel() override {
    Change([&] { broken_ = true; });
  }
  void OnDone() override { self_.reset(); }

 private:
  // Applies an event and does whatever it has made possible. One thread at a time does that,
  // without the lock, since the executor may reply from within a call to it.
  template <typename Event>
  void Change(Event event) {
    const auto alive = shared_from_this();
    std::unique_lock lock(mutex_);
    event();
    if (std::exchange(moving_, true)) return;
    while (const std::function<void()> action = NextAction()) {
      lock.unlock();
      action();
      lock.lock();
    }
    moving_ = false;
  }

  std::function<void()> NextAction() {
    if (finished_) return nullptr;
    if (broken_ && running_) return std::exchange(cancel_, nullptr);
    if (!running_ && !writing_ && (broken_ || (read_all_ && !reply_))) {
      finished_ = true;
      return [this, ok = !broken_] { Finish(ok ? grpc::Status::OK : grpc::Status::CANCELLED); };
    }
    if (broken_) return nullptr;
    if (reply_ && !writing_) {
      writing_ = true;
      return [this, reply = *std::exchange(reply_, std::nullopt)]() mutable { Write(reply); };
    }
    if (has_request_ && !running_ && !reply_) {
      has_request_ = false;
      running_ = true;
      return [this] { Run(); };
    }
    return nullptr;
  }

  void Run() {
    auto request = std::make_shared<v1::ExecuteRequest>(std::move(*incoming_.mutable_request()));
    const auto on_reply = [this](Reply reply) {
      Change([&] {
        running_ = false;
        reply_ = std::move(reply);
      });
    };
    // A stream may outlive its token.
    const absl::StatusOr<Caller> caller = responder_.Admit(context_, v1::ROLE_READ);
    if (caller.ok()) {
      cancel_ = responder_.executor().Execute(request, *caller, on_reply);
    } else {
      on_reply(caller.status());
    }
    StartRead(&incoming_);
  }

  void Write(Reply& reply) {
    if (reply.ok()) {
      *outgoing_.mutable_response() = *std::move(reply);
    } else {
      *outgoing_.mutable_error() = Report(reply.status());
    }
    unsent_ = responder_.HoldReply(context_, outgoing_.ByteSizeLong());
    StartWrite(&outgoing_);
  }

  grpc::CallbackServerContext* const context_;
  const Responder& responder_;
  std::shared_ptr<ExecuteStreamCall> self_;

  // Touched only by the thread that is moving, or by gRPC.
  v1::ExecuteStreamRequest incoming_;
  v1::ExecuteStreamResponse outgoing_;
  std::shared_ptr<void> unsent_;
  Cancel cancel_;

  std::mutex mutex_;
  std::optional<Reply> reply_;
  bool has_request_ = false;
  bool running_ = false;
  bool writing_ = false;
  bool read_all_ = false;
  bool broken_ = false;
  bool moving_ = false;
  bool finished_ = false;
};

}  // namespace

grpc::ServerUnaryReactor* StartExecute(grpc::CallbackServerContext* context,
                                       const Responder& responder, v1::ExecuteRequest request,
                                       v1::ExecuteResponse* response) {
  const absl::StatusOr<Caller> caller = responder.Admit(context, v1::ROLE_READ);
  if (!caller.ok()) return new Refusal<grpc::ServerUnaryReactor>(caller.status(), context);
  return (new ExecuteCall)->Start(context, responder, *caller, std::move(request), response);
}

grpc::ServerBidiReactor<v1::ExecuteStreamRequest, v1::ExecuteStreamResponse>* StartExecuteStream(
    grpc::CallbackServerContext* context, const Responder& responder) {
  using Reactor = grpc::ServerBidiReactor<v1::ExecuteStreamRequest, v1::ExecuteStreamResponse>;
  const absl::StatusOr<Caller> caller = responder.Admit(context, v1::ROLE_READ);
  if (!caller.ok()) return new Refusal<Reactor>(caller.status(), context);
  const auto call = std::make_shared<ExecuteStreamCall>(context, responder);
  call->Start();
  return call.get();
}

}  // namespace sparsed
