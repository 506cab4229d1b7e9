// What a Client and everything that it hands out share: the channels and the session.
#pragma once

#include <grpcpp/client_context.h>

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/internal/endpoint.h"
#include "client/cpp/internal/retry.h"
#include "client/cpp/internal/settings.h"
#include "client/cpp/options.h"
#include "kernels/core/status.h"
#include "proto/cpp/errors.h"
#include "sparsed/v1/service.grpc.pb.h"

namespace sparsed {

// The side effects of a batch, which decide whether it is safe to send again.
struct BatchEffects {
  bool makes_objects = false;
  bool writes_regions = false;
};

// Thread-safe. Closes its session on destruction.
class Connection {
 public:
  using Stub = v1::SparseService::Stub;
  template <typename Request, typename Response>
  using Method = grpc::Status (Stub::*)(grpc::ClientContext*, const Request&, Response*);
  using Attempt = absl::FunctionRef<grpc::Status(grpc::ClientContext&)>;

  // One TCP connection moves bytes at the pace of one core, so a large transfer uses several.
  static constexpr int kChannels = 4;

  static absl::StatusOr<std::shared_ptr<Connection>> Open(const std::string& address,
                                                          const ClientOptions& options);
  ~Connection();

  const ClientOptions& options() const { return options_; }
  Retries::Seconds patience() const { return options_.retry.value_or(kDefaultRetry); }
  // As it was when the connection opened.
  const v1::GetServerInfoResponse& server() const { return server_; }
  Stub& stub() const { return *stub_; }
  const std::shared_ptr<grpc::Channel>& channel(int index) const { return channels_[index]; }

  // Opens one on first use, and a new one after the server has lost the last.
  absl::StatusOr<std::string> Session(Retries& retries);

  // Frees all that the session owns.
  void CloseSession();
  // Counts the calls of CloseSession. A call that fails because of one must not be retried.
  int closings() const { return closings_; }

  std::string NewRequestId();
  // Of a batch that this connection did not prepare, the worst is assumed.
  BatchEffects EffectsOfPrepared(const std::string& id);
  void RememberPrepared(const std::string& id, BatchEffects effects);
  void ForgetPrepared(const std::string& id);

  // Adds the token and any trace context to a call that has yet to start. Returns the token.
  std::string AddMetadata(grpc::ClientContext& context) const;
  // The status of a finished call, with the server's reason.
  absl::Status Outcome(const grpc::Status& status, const grpc::ClientContext& context,
                       bool cancelled_here = false);

  // Calls `attempt`, which makes one whole call on that channel, until it succeeds or must not be
  // tried again.
  absl::Status Run(Attempt attempt, Retries& retries, RetryRule rule = {}, int channel = 0);

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(Method<Request, Response> method, const Request& request,
                                Retries& retries, RetryRule rule = {}) {
    Response response;
    const auto attempt = [&](grpc::ClientContext& context) {
      return ((*stub_).*method)(&context, request, &response);
    };
    SPARSED_RETURN_IF_ERROR(Run(attempt, retries, rule));
    return response;
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> Call(Method<Request, Response> method, const Request& request,
                                const CallOptions& options = {}, RetryRule rule = {}) {
    Retries retries(patience(), options);
    return Call(method, request, retries, rule);
  }

  // For a call that must not arrive twice.
  template <typename Request, typename Response>
  absl::StatusOr<Response> CallOnce(Method<Request, Response> method, const Request& request,
                                    Retries& retries) {
    // A connection that broke while idle shows only when it is used.
    SPARSED_RETURN_IF_ERROR(Call(&Stub::GetServerInfo, {}, retries).status());
    absl::StatusOr<Response> response = Call(method, request, retries, {.repeatable = false});
    if (!WasLost(response.status())) return response;
    return WithContext(response.status(), "the call may or may not have taken effect");
  }

  // Sets `session`, which is a field of the request that `call` sends. If the server has lost that
  // session, does so once more with a new one.
  template <typename Caller>
  auto InSession(std::string& session, Retries& retries, const Caller& call) -> decltype(call()) {
    const int closings = closings_;
    for (bool first = true;; first = false) {
      SPARSED_ASSIGN_OR_RETURN(session, Session(retries));
      auto response = call();
      if (response.ok() || ReasonOf(response.status()) != v1::ERROR_REASON_SESSION_NOT_FOUND) {
        return response;
      }
      ForgetSession(session);
      if (!first || closings != closings_) return response;
    }
  }

  template <typename Request, typename Response>
  absl::StatusOr<Response> CallInSession(Method<Request, Response> method, Request request) {
    Retries retries(patience(), {});
    return InSession(*request.mutable_session(), retries,
                     [&] { return Call(method, request, retries); });
  }

  // For destructors, which can neither fail nor wait long. The lease frees what this misses.
  template <typename Request, typename Response>
  void Tell(Method<Request, Response> method, const Request& request) {
    Call(method, request, {.timeout = kBrief}, {.awaits_server = false}).IgnoreError();
  }

 private:
  static constexpr std::chrono::seconds kBrief{5};

  Connection(std::unique_ptr<Endpoint> endpoint, ClientOptions options);

  // Sets `token` to the one that it sent.
  absl::Status RunOnce(Attempt attempt, const Retries& retries, std::string& token);
  // Fails, with a status for which NeverLeft holds, if the channel cannot connect.
  absl::Status AwaitChannel(int channel, const Retries& retries);

  std::string CurrentSession();
  void ForgetSession(const std::string& session);
  void Renew();

  const std::unique_ptr<Endpoint> endpoint_;
  const ClientOptions options_;
  const std::string trace_parent_ = TraceParent();
  std::vector<std::shared_ptr<grpc::Channel>> channels_;
  std::unique_ptr<Stub> stub_;
  v1::GetServerInfoResponse server_;
  std::string request_id_prefix_;
  std::atomic<uint64_t> request_ids_ = 0;
  std::atomic<int> closings_ = 0;

  std::mutex opening_;
  std::mutex mutex_;
  std::string session_;
  std::map<std::string, BatchEffects> prepared_;
  std::stop_source ending_;
  std::jthread renewer_;
};

}  // namespace sparsed
