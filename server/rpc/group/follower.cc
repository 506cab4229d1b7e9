// The other ranks' side of the rendezvous.
#include <grpcpp/grpcpp.h>

#include <fstream>
#include <mutex>
#include <sstream>
#include <thread>

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "proto/cpp/address.h"
#include "proto/cpp/grpc_lifetime.h"
#include "server/rpc/group/peers.h"
#include "server/rpc/group/rendezvous.grpc.pb.h"

namespace sparsed {
namespace {

using Clock = std::chrono::steady_clock;

absl::Status FromGrpc(const grpc::Status& status) {
  return {static_cast<absl::StatusCode>(status.error_code()), Escaped(status.error_message())};
}

class Follower final : public Membership {
 public:
  Follower(const GroupOptions& options, std::string target,
           std::shared_ptr<grpc::ChannelCredentials> credentials)
      : options_(options), target_(std::move(target)), credentials_(std::move(credentials)) {}
  ~Follower() override {
    beater_.request_stop();
    const std::lock_guard lock(mutex_);
    if (joining_ != nullptr) joining_->TryCancel();
  }

  int rank() const override { return options_.rank; }
  int size() const override { return options_.size; }
  std::string host() const override {
    const std::lock_guard lock(mutex_);
    return hosts_.at(options_.rank);
  }
  absl::Status Set(const std::string& key, const std::string& value) override {
    return Call(&group::Rendezvous::Stub::Set, key, value).status();
  }
  absl::StatusOr<std::string> Get(const std::string& key) override {
    return Call(&group::Rendezvous::Stub::Get, key, "");
  }

  bool is_complete() const override {
    const std::lock_guard lock(mutex_);
    return !hosts_.empty();
  }
  absl::Status Health() override;
  std::string address() const override { return options_.address; }
  int ranks_on_host() const override {
    const std::lock_guard lock(mutex_);
    return static_cast<int>(std::ranges::count(hosts_, hosts_.at(options_.rank)));
  }
  void AskToStop() override { asked_to_stop_ = true; }
  bool is_asked_to_stop() const override { return asked_to_stop_; }

 private:
  using Method = grpc::Status (group::Rendezvous::Stub::*)(grpc::ClientContext*,
                                                           const group::Entry&, group::Entry*);

  std::shared_ptr<grpc::ClientContext> NewContext() const;
  absl::StatusOr<std::string> Call(Method method, const std::string& key, const std::string& value);
  // Joins, again and again while rank 0 is not there yet.
  void KeepJoining(const std::stop_token& stop);
  // Beats until the call ends, and returns why it did.
  absl::Status Join(const std::stop_token& stop);
  absl::Status LearnHosts(const group::Echo& echo, const std::string& leader_peer);

  const GroupOptions options_;
  const std::string target_;
  const std::shared_ptr<grpc::ChannelCredentials> credentials_;
  const Clock::time_point start_deadline_ = Clock::now() + options_.start_timeout;
  std::atomic<bool> asked_to_stop_ = false;

  mutable std::mutex mutex_;
  std::shared_ptr<group::Rendezvous::Stub> stub_;
  std::shared_ptr<grpc::ClientContext> joining_;
  std::vector<std::string> hosts_;
  std::optional<Clock::time_point> heard_;  // While it is a member.
  absl::Status last_refusal_;
  absl::Status failure_;
  std::jthread beater_{[this](const std::stop_token& stop) { KeepJoining(stop); }};
};

std::shared_ptr<grpc::ClientContext> Follower::NewContext() const {
  auto context = std::make_shared<grpc::ClientContext>();
  context->AddMetadata("authorization", "Bearer " + options_.secret);
  return context;
}

absl::StatusOr<std::string> Follower::Call(Method method, const std::string& key,
                                           const std::string& value) {
  std::unique_lock lock(mutex_);
  const std::shared_ptr<group::Rendezvous::Stub> stub = stub_;
  lock.unlock();
  group::Entry request, reply;
  request.set_key(key);
  request.set_value(value);
  SPARSED_RETURN_IF_ERROR(FromGrpc((*stub.*method)(NewContext().get(), request, &reply)));
  return reply.value();
}

void Follower::KeepJoining(const std::stop_token& stop) {
  while (!stop.stop_requested()) {
    const absl::Status ended = Join(stop);
    std::unique_lock lock(mutex_);
    heard_.reset();
    last_refusal_ = ended;
    if (!hosts_.empty() || !absl::IsUnavailable(ended)) {
      failure_.Update(WithContext(ended, hosts_.empty() ? "cannot join the group" : "rank 0"));
      return;
    }
    lock.unlock();
    std::this_thread::sleep_for(kBeatPeriod);
  }
}

absl::Status Follower::Join(const std::stop_token& stop) {
  // A channel of its own, which neither backs off nor remembers that a name did not resolve.
  grpc::ChannelArguments arguments;
  arguments.SetInt(GRPC_ARG_USE_LOCAL_SUBCHANNEL_POOL, 1);
  arguments.SetInt(GRPC_ARG_ENABLE_HTTP_PROXY, 0);
  const std::shared_ptr stub =
      group::Rendezvous::NewStub(grpc::CreateCustomChannel(target_, credentials_, arguments));
  const std::shared_ptr<grpc::ClientContext> context = NewContext();
  {
    const std::lock_guard lock(mutex_);
    stub_ = stub;
    joining_ = context;
    if (stop.stop_requested()) context->TryCancel();
  }
  const auto stream = stub->Join(context.get());
  group::Beat beat;
  beat.set_rank(options_.rank);
  beat.set_size(options_.size);
  beat.set_build(options_.build);
  beat.set_backend(options_.backend);
  for (group::Echo echo; stream->Write(beat) && stream->Read(&echo);) {
    if (!echo.hosts().empty() && !is_complete() && !LearnHosts(echo, context->peer()).ok()) {
      context->TryCancel();
    }
    {
      const std::lock_guard lock(mutex_);
      heard_ = Clock::now();
    }
    std::this_thread::sleep_for(kBeatPeriod);
    beat.set_stopping(asked_to_stop_);
  }
  const absl::Status status = FromGrpc(stream->Finish());
  return status.ok() ? absl::UnavailableError("it has ended the call") : status;
}

absl::Status Follower::LearnHosts(const group::Echo& echo, const std::string& leader_peer) {
  if (options_.rank + 1 == options_.size) {
    SPARSED_RETURN_IF_ERROR(Set(kLeaderHostKey, HostOfPeer(leader_peer)));
  }
  SPARSED_ASSIGN_OR_RETURN(const std::string leader, Get(kLeaderHostKey));
  const std::lock_guard lock(mutex_);
  for (const std::string& host : echo.hosts()) hosts_.push_back(host.empty() ? leader : host);
  return absl::OkStatus();
}

absl::Status Follower::Health() {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  if (heard_ && now - *heard_ > kMaxSilence) {
    failure_.Update(absl::UnavailableError(
        fmt::format("rank 0 has been silent for {} s", kMaxSilence.count())));
  }
  // Once it has joined, rank 0 keeps the time, and can say who is missing.
  if (!heard_ && hosts_.empty() && now > start_deadline_) {
    failure_.Update(absl::DeadlineExceededError(
        fmt::format("rank 0 did not answer at {} within {} s (--group-timeout-seconds): {}",
                    Quoted(options_.address), options_.start_timeout.count(),
                    std::string(last_refusal_.message()))));
  }
  return failure_;
}

}  // namespace

absl::StatusOr<std::unique_ptr<Membership>> Membership::Follow(const GroupOptions& options) {
  NeverShutGrpcDown();
  SPARSED_ASSIGN_OR_RETURN(std::string target, GrpcTarget(options.address));
  grpc::SslCredentialsOptions tls;
  if (!options.authorities.empty()) {
    std::ostringstream text;
    if (!(text << std::ifstream(options.authorities).rdbuf())) {
      return Invalid("--group-ca {} cannot be read", Quoted(options.authorities));
    }
    tls.pem_root_certs = text.str();
  }
  return std::make_unique<Follower>(
      options, std::move(target),
      UsesTls(options) ? grpc::SslCredentials(tls) : grpc::InsecureChannelCredentials());
}

}  // namespace sparsed
