#include "client/cpp/internal/connection.h"

#include <condition_variable>
#include <random>

#include "client/cpp/internal/settings.h"
#include "kernels/core/periodic.h"

namespace sparsed {
namespace {

void Sleep(Retries::Seconds pause, const std::stop_token& stop) {
  std::mutex mutex;
  std::unique_lock lock(mutex);
  std::condition_variable_any().wait_for(lock, stop, pause, [] { return false; });
}

// Starts to connect if the channel is idle, and waits for the outcome, the deadline or a stop.
bool FailsToConnect(grpc::Channel& channel, const Retries& retries) {
  constexpr std::chrono::milliseconds kStopInterval{50};
  for (;;) {
    const grpc_connectivity_state state = channel.GetState(/*try_to_connect=*/true);
    if (state != GRPC_CHANNEL_IDLE && state != GRPC_CHANNEL_CONNECTING) {
      return state == GRPC_CHANNEL_TRANSIENT_FAILURE;
    }
    const auto now = std::chrono::system_clock::now();
    const auto deadline = retries.deadline().value_or(now + kStopInterval);
    if (now >= deadline || retries.stop().stop_requested()) return false;
    channel.WaitForStateChange(state, std::min(deadline, now + kStopInterval));
  }
}

}  // namespace

Connection::Connection(std::unique_ptr<Endpoint> endpoint, ClientOptions options)
    : endpoint_(std::move(endpoint)), options_(std::move(options)) {
  for (int i = 0; i < kChannels; ++i) channels_.push_back(endpoint_->NewChannel());
  stub_ = v1::SparseService::NewStub(channels_.front());
  std::random_device random;
  request_id_prefix_ =
      fmt::format("{:08x}{:08x}{:08x}{:08x}-", random(), random(), random(), random());
}

absl::StatusOr<std::shared_ptr<Connection>> Connection::Open(const std::string& address,
                                                             const ClientOptions& options) {
  SPARSED_ASSIGN_OR_RETURN(const ClientOptions complete, WithEnvironment(options));
  SPARSED_ASSIGN_OR_RETURN(auto endpoint, Endpoint::Create(address, complete.credentials));
  std::shared_ptr<Connection> connection(new Connection(std::move(endpoint), complete));
  const auto timeout = std::chrono::seconds(30) +
                       std::chrono::ceil<std::chrono::milliseconds>(
                           std::min<Retries::Seconds>(connection->patience(), kLongestRetry));
  // A wrong address is likelier than a server that is about to start.
  SPARSED_ASSIGN_OR_RETURN(connection->server_,
                           connection->Call(&Stub::GetServerInfo, {},
                                            {.timeout = complete.fail_fast ? kAnswerTime : timeout},
                                            {.awaits_server = complete.retry.has_value()}));
  return connection;
}

Connection::~Connection() {
  ending_.request_stop();
  renewer_ = {};
  CloseSession();
}

void Connection::CloseSession() {
  ++closings_;
  v1::CloseSessionRequest request;
  {
    const std::lock_guard lock(mutex_);
    request.set_session(std::exchange(session_, ""));
  }
  if (!request.session().empty()) Tell(&Stub::CloseSession, request);
}

std::string Connection::CurrentSession() {
  const std::lock_guard lock(mutex_);
  return session_;
}

void Connection::ForgetSession(const std::string& session) {
  const std::lock_guard lock(mutex_);
  if (session_ == session) session_.clear();
}

absl::StatusOr<std::string> Connection::Session(Retries& retries) {
  const std::lock_guard opening(opening_);
  if (std::string session = CurrentSession(); !session.empty()) return session;
  v1::OpenSessionRequest request;
  request.set_lease_seconds(static_cast<int>(options_.lease.count()));
  SPARSED_ASSIGN_OR_RETURN(const auto opened, Call(&Stub::OpenSession, request, retries));
  if (!renewer_.joinable()) {
    const std::chrono::milliseconds lease = std::chrono::seconds(opened.lease_seconds());
    renewer_ = Periodically(lease / 3, [this] { Renew(); });
  }
  const std::lock_guard lock(mutex_);
  return session_ = opened.session();
}

void Connection::Renew() {
  v1::KeepAliveRequest request;
  request.set_session(CurrentSession());
  if (request.session().empty()) return;
  const auto renewed = Call(&Stub::KeepAlive, request, {kBrief, ending_.get_token()});
  if (ReasonOf(renewed.status()) == v1::ERROR_REASON_SESSION_NOT_FOUND) {
    ForgetSession(request.session());
  }
}

std::string Connection::NewRequestId() {
  return request_id_prefix_ + std::to_string(++request_ids_);
}

BatchEffects Connection::EffectsOfPrepared(const std::string& id) {
  const std::lock_guard lock(mutex_);
  const auto found = prepared_.find(id);
  return found == prepared_.end() ? BatchEffects{true, true} : found->second;
}

void Connection::RememberPrepared(const std::string& id, BatchEffects effects) {
  const std::lock_guard lock(mutex_);
  prepared_[id] = effects;
}

void Connection::ForgetPrepared(const std::string& id) {
  const std::lock_guard lock(mutex_);
  prepared_.erase(id);
}

// gRPC's own call credentials refuse a channel without TLS, such as a Unix socket.
std::string Connection::AddMetadata(grpc::ClientContext& context) const {
  if (!trace_parent_.empty()) context.AddMetadata("traceparent", trace_parent_);
  std::string token = endpoint_->token();
  if (!token.empty()) context.AddMetadata("authorization", "Bearer " + token);
  return token;
}

absl::Status Connection::RunOnce(Attempt attempt, const Retries& retries, std::string& token) {
  grpc::ClientContext context;
  if (retries.deadline()) context.set_deadline(*retries.deadline());
  const std::stop_callback cancel(retries.stop(), [&] { context.TryCancel(); });
  token = AddMetadata(context);
  const grpc::Status ended = attempt(context);
  return Outcome(ended, context, retries.stop().stop_requested());
}

// The status of a call does not say whether it was sent, so none is made on a channel that is down.
// A harmless call goes in its place, since only a call is told why connecting failed.
absl::Status Connection::AwaitChannel(int channel, const Retries& retries) {
  if (!FailsToConnect(*channels_[channel], retries)) return absl::OkStatus();
  const auto probe = [&](grpc::ClientContext& context) {
    v1::GetServerInfoResponse ignored;
    return Stub(channels_[channel]).GetServerInfo(&context, {}, &ignored);
  };
  std::string token;
  const absl::Status status = RunOnce(probe, retries, token);
  return WasLost(status) ? AsUnsent(status) : absl::OkStatus();
}

absl::Status Connection::Run(Attempt attempt, Retries& retries, RetryRule rule, int channel) {
  if (options_.fail_fast) rule.awaits_server = false;
  for (bool token_replaced = false;;) {
    std::string token;
    absl::Status status = AwaitChannel(channel, retries);
    if (status.ok()) status = RunOnce(attempt, retries, token);
    if (status.ok()) return status;
    if (absl::IsUnauthenticated(status) || absl::IsPermissionDenied(status)) {
      if (std::exchange(token_replaced, true) || !endpoint_->ReplaceToken(token)) return status;
      continue;
    }
    const std::optional<Retries::Seconds> pause = retries.PauseAfter(status, rule);
    if (!pause) return status;
    if (NeverLeft(status)) {
      // gRPC makes progress on a new connection only while a thread waits for it.
      channels_[channel]->WaitForConnected(std::chrono::system_clock::now() +
                                           std::chrono::ceil<std::chrono::milliseconds>(*pause));
    } else {
      Sleep(*pause, retries.stop());
    }
    if (retries.stop().stop_requested()) return absl::CancelledError("the call was cancelled");
  }
}

absl::Status Connection::Outcome(const grpc::Status& status, const grpc::ClientContext& context,
                                 bool cancelled_here) {
  if (status.ok()) return absl::OkStatus();
  v1::ErrorReason reason = v1::ERROR_REASON_UNSPECIFIED;
  const auto& trailers = context.GetServerTrailingMetadata();
  if (const auto found = trailers.find(kReasonMetadataKey); found != trailers.end()) {
    v1::ErrorReason_Parse(std::string(found->second.begin(), found->second.end()), &reason);
  }
  v1::Error error;
  error.set_code(status.error_code());
  error.set_reason(reason);
  error.set_message(status.error_message());
  // gRPC cancels the calls that reach a server in its last moments.
  if (reason == v1::ERROR_REASON_UNSPECIFIED && status.error_code() == grpc::CANCELLED &&
      !cancelled_here) {
    error.set_code(grpc::UNAVAILABLE);
    error.set_message(endpoint_->Unreachable("the server is stopping"));
  }
  if (reason == v1::ERROR_REASON_UNSPECIFIED && status.error_code() == grpc::UNAVAILABLE) {
    error.set_message(endpoint_->Unreachable(status.error_message()));
  }
  if (status.error_code() == grpc::UNAUTHENTICATED && endpoint_->token().empty()) {
    error.set_message(status.error_message() + "; set SPARSED_TOKEN_FILE or SPARSED_TOKEN");
  }
  return FromMessage(error);
}

}  // namespace sparsed
