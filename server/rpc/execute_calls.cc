#include "server/rpc/execute_calls.h"

#include <mutex>
#include <optional>

#include "proto/cpp/errors.h"
#include "server/rpc/parsing.h"
#include "sparsed/v1/service.grpc.pb.h"

namespace sparsed {
namespace {

template <typename Message>
absl::Status Serialize(const Message& reply, grpc::ByteBuffer* bytes) {
  bool owned = false;
  return grpc::SerializationTraits<Message>::Serialize(reply, bytes, &owned).ok()
             ? absl::OkStatus()
             : absl::InternalError("the batch has run, but its reply cannot be serialized");
}

class ExecuteCall final : public grpc::ServerUnaryReactor {
 public:
  // gRPC runs a custom reactor's callbacks on another thread, but its default reactor's inline. So
  // a batch that has ended by the time Execute returns is answered with the default one.
  grpc::ServerUnaryReactor* Start(const Call& call, const Responder& responder,
                                  const Caller& caller,
                                  const std::shared_ptr<const v1::ExecuteRequest>& request,
                                  grpc::ByteBuffer* response) {
    const auto on_reply = [=, this, &responder](const Reply& reply) {
      // Counted before serializing, or other replies would take the same room meanwhile.
      if (const int64_t bytes = reply.ok() ? reply->ByteSizeLong() : 0; bytes >= kLargeReply)
        unsent_ = responder.HoldReply(call.context(), caller, bytes);
      status_ = call.End(reply.ok() ? Serialize(*reply, response) : reply.status());
      if (other_came_first_.exchange(true)) Finish(status_);
    };
    cancel_ = responder.executor().Execute(request, caller, on_reply);
    if (!other_came_first_.exchange(true)) return this;
    if (unsent_.has_value()) {
      Finish(status_);
      return this;
    }
    grpc::ServerUnaryReactor* plain = call.context()->DefaultReactor();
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
  std::atomic<bool> other_came_first_ = false;  // Set by the reply or by Start, whichever is first.
};

// A pipeline of three stages: one request is read ahead, one runs, and one reply is written.
// Nothing moves into a stage that is occupied, so a client that does not read its replies is not
// read either.
class ExecuteStreamCall final : public ExecuteStreamReactor,
                                public std::enable_shared_from_this<ExecuteStreamCall> {
 public:
  ExecuteStreamCall(const Call& call, const Responder& responder)
      : call_(call), responder_(responder) {}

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
      return [this, ok = !broken_] {
        Finish(call_.End(ok ? absl::OkStatus()
                            : Error(v1::ERROR_REASON_CANCELLED, "the stream was cancelled")));
      };
    }
    if (broken_) return nullptr;
    if (reply_ && !writing_) {
      writing_ = true;
      unsent_ = std::move(waiting_);
      return [this, reply = *std::exchange(reply_, std::nullopt)] { Write(reply); };
    }
    if (has_request_ && !running_ && !reply_) {
      has_request_ = false;
      running_ = true;
      return [this] { Run(); };
    }
    return nullptr;
  }

  void Run() {
    // A stream may outlive its token.
    const absl::StatusOr<Caller> caller = responder_.Admit(call_.context(), v1::ROLE_READ);
    v1::ExecuteStreamRequest received;
    absl::Status status = caller.status();
    if (status.ok()) status = ParseRequest(incoming_, received, responder_.limits());
    incoming_.Clear();
    auto request = std::make_shared<v1::ExecuteRequest>(std::move(*received.mutable_request()));
    const auto on_reply = [this, owner = caller.value_or(Caller()),
                           batch = call_.ForBatch(request->request_id())](Reply reply) {
      v1::ExecuteStreamResponse message;
      v1::Error error = batch.EndBatch(reply.status());
      if (reply.ok()) {
        *message.mutable_response() = *std::move(reply);
      } else {
        *message.mutable_error() = std::move(error);
      }
      auto held = responder_.HoldReply(call_.context(), owner, message.ByteSizeLong());
      Change([&] {
        running_ = false;
        waiting_ = std::move(held);
        reply_ = std::move(message);
      });
    };
    if (status.ok()) {
      Executor& executor = responder_.executor();
      executor.RunWarm([&] { cancel_ = executor.Execute(request, *caller, on_reply); });
    } else {
      on_reply(status);
    }
    StartRead(&incoming_);
  }

  void Write(const v1::ExecuteStreamResponse& reply) {
    Serialize(reply, &outgoing_).ok() ? StartWrite(&outgoing_) : OnWriteDone(false);
  }

  const Call call_;
  const Responder& responder_;
  std::shared_ptr<ExecuteStreamCall> self_;

  // Touched only by the thread that is moving, or by gRPC.
  grpc::ByteBuffer incoming_;
  grpc::ByteBuffer outgoing_;
  Cancel cancel_;

  std::mutex mutex_;
  std::optional<v1::ExecuteStreamResponse> reply_;
  std::shared_ptr<void> waiting_;  // Counts `reply_` as unsent.
  std::shared_ptr<void> unsent_;   // Likewise for `outgoing_`.
  bool has_request_ = false;
  bool running_ = false;
  bool writing_ = false;
  bool read_all_ = false;
  bool broken_ = false;
  bool moving_ = false;
  bool finished_ = false;
};

}  // namespace

grpc::ServerUnaryReactor* StartExecute(const Call& call, const Responder& responder,
                                       grpc::ByteBuffer* request, grpc::ByteBuffer* response) {
  using Reactor = grpc::ServerUnaryReactor;
  const absl::StatusOr<Caller> caller = responder.Admit(call.context(), v1::ROLE_READ);
  if (!caller.ok()) return new Refusal<Reactor>(caller.status(), call);
  const auto start = [&]() -> Reactor* {
    const auto batch = std::make_shared<v1::ExecuteRequest>();
    const absl::Status parsed = ParseRequest(*request, *batch, responder.limits());
    if (!parsed.ok()) return new Refusal<Reactor>(parsed, call);
    const Call batch_call = call.ForBatch(batch->request_id());
    return (new ExecuteCall)->Start(batch_call, responder, *caller, batch, response);
  };
  Reactor* reactor = nullptr;
  responder.executor().RunWarm([&] { reactor = start(); });
  return reactor;
}

ExecuteStreamReactor* StartExecuteStream(const Call& call, const Responder& responder) {
  const absl::StatusOr<Caller> caller = responder.Admit(call.context(), v1::ROLE_READ);
  if (!caller.ok()) return new Refusal<ExecuteStreamReactor>(caller.status(), call);
  const auto reactor = std::make_shared<ExecuteStreamCall>(call, responder);
  reactor->Start();
  return reactor.get();
}

}  // namespace sparsed
