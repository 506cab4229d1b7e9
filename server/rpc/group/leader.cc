// Rank 0's side of the rendezvous.
#include <grpcpp/grpcpp.h>
#include <spdlog/spdlog.h>

#include <condition_variable>
#include <map>
#include <mutex>

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "proto/cpp/address.h"
#include "proto/cpp/grpc_lifetime.h"
#include "server/persist/sha256.h"
#include "server/rpc/group/peers.h"
#include "server/rpc/group/rendezvous.grpc.pb.h"

namespace sparsed {
namespace {

using Clock = std::chrono::steady_clock;

grpc::Status ToGrpc(const absl::Status& status) {
  return {static_cast<grpc::StatusCode>(status.code()), std::string(status.message())};
}

// So that the time of a comparison says nothing about the secret.
std::string Digest(std::string_view text) { return Sha256().Add(text).Finish(); }

class Leader final : public Membership, group::Rendezvous::Service {
 public:
  explicit Leader(const GroupOptions& options) : options_(options), members_(options.size) {
    members_[0].joined = true;
  }
  ~Leader() override;

  absl::Status Listen();

  int rank() const override { return 0; }
  int size() const override { return options_.size; }
  std::string host() const override;
  absl::Status Set(const std::string& key, const std::string& value) override;
  absl::StatusOr<std::string> Get(const std::string& key) override;

  bool is_complete() const override;
  absl::Status Health() override;
  std::string address() const override { return address_; }
  int ranks_on_host() const override;
  void AskToStop() override { asked_to_stop_ = true; }
  bool is_asked_to_stop() const override { return asked_to_stop_; }

 private:
  struct Member {
    bool joined = false;
    std::string host;
    Clock::time_point heard;
  };

  grpc::Status Join(grpc::ServerContext* context,
                    grpc::ServerReaderWriter<group::Echo, group::Beat>* stream) override;
  grpc::Status Set(grpc::ServerContext* context, const group::Entry* entry, group::Entry*) override;
  grpc::Status Get(grpc::ServerContext* context, const group::Entry* entry,
                   group::Entry* found) override;

  absl::Status Authenticate(const grpc::ServerContext& context) const;
  absl::Status Admit(const group::Beat& beat, const std::string& host);
  absl::Status CheckFits(const group::Beat& beat, const std::string& host) const;
  absl::StatusOr<group::Echo> Hear(int rank, const group::Beat& beat);
  void Leave(int rank);
  // Needs the lock. Returns the first failure.
  absl::Status Fail(const absl::Status& failure);

  const GroupOptions options_;
  const Clock::time_point start_deadline_ = Clock::now() + options_.start_timeout;
  std::string address_;
  std::atomic<bool> asked_to_stop_ = false;

  mutable std::mutex mutex_;
  std::condition_variable changed_;
  std::vector<Member> members_;
  bool all_joined_ = false;
  std::map<std::string, std::string> entries_;
  absl::Status failure_;
  std::unique_ptr<grpc::Server> server_;
};

absl::Status Leader::Listen() {
  NeverShutGrpcDown();
  const std::string host = HostOf(options_.address);
  // A name may mean loopback here, and another address everywhere else.
  const bool is_number =
      host.starts_with('[') || host.find_first_not_of("0123456789.") == host.npos;
  const bool listens_on_all = !is_number && !IsLocal(options_.address);
  const std::string where =
      listens_on_all ? "[::]" + options_.address.substr(host.size()) : options_.address;
  grpc::ServerBuilder builder;
  builder.AddChannelArgument(GRPC_ARG_ALLOW_REUSEPORT, 0);
  builder.AddChannelArgument(GRPC_ARG_ENABLE_PER_MESSAGE_DECOMPRESSION, 0);
  builder.SetMaxReceiveMessageSize(1 << 20);
  int port = 0;
  builder.AddListeningPort(where,
                           UsesTls(options_)
                               ? TlsCredentials({options_.tls.certificate, options_.tls.key})
                               : grpc::InsecureServerCredentials(),
                           &port);
  server_ = builder.RegisterService(this).BuildAndStart();
  if (server_ == nullptr) return Invalid("cannot listen on {}", Quoted(options_.address));
  address_ = fmt::format("{}:{}", host, port);
  return absl::OkStatus();
}

// The others get a moment to hear of a failure.
Leader::~Leader() {
  if (server_ == nullptr) return;
  std::unique_lock lock(mutex_);
  Fail(absl::UnavailableError("rank 0 is exiting")).IgnoreError();
  lock.unlock();
  server_->Shutdown(std::chrono::system_clock::now() + 5 * kBeatPeriod);
}

absl::Status Leader::Fail(const absl::Status& failure) {
  failure_.Update(failure);
  changed_.notify_all();
  return failure_;
}

absl::Status Leader::Authenticate(const grpc::ServerContext& context) const {
  const auto given = context.client_metadata().find("authorization");
  if (given != context.client_metadata().end() &&
      Digest({given->second.data(), given->second.size()}) == Digest("Bearer " + options_.secret)) {
    return absl::OkStatus();
  }
  spdlog::warn("{} tried to join the group without its secret",
               Escaped(HostOfPeer(context.peer())));
  return absl::UnauthenticatedError("its --group-secret is not that of rank 0");
}

absl::Status Leader::CheckFits(const group::Beat& beat, const std::string& host) const {
  const std::string who = fmt::format("rank {} on {}", beat.rank(), host);
  if (beat.size() != options_.size || beat.rank() < 1 || beat.rank() >= options_.size) {
    return Invalid("{} has the group size {}, but rank 0 has {}", who, beat.size(), options_.size);
  }
  if (beat.build() != options_.build) {
    return Invalid("{} is another build than rank 0: {:.12} against {:.12}", who,
                   Escaped(beat.build()), options_.build);
  }
  if (beat.backend() != options_.backend) {
    return Invalid("{} has the backend {}, but rank 0 has {}", who, Escaped(beat.backend()),
                   options_.backend);
  }
  const Member& holder = members_[beat.rank()];
  if (!holder.joined) return absl::OkStatus();
  return Invalid("rank {} is taken twice: from {} and from {}", beat.rank(), holder.host, host);
}

absl::Status Leader::Admit(const group::Beat& beat, const std::string& host) {
  const std::lock_guard lock(mutex_);
  SPARSED_RETURN_IF_ERROR(failure_);
  if (absl::Status misfit = CheckFits(beat, host); !misfit.ok()) {
    return all_joined_ ? misfit : Fail(misfit);  // A latecomer cannot end a group that works.
  }
  members_[beat.rank()] = {true, host, Clock::now()};
  all_joined_ = std::ranges::all_of(members_, &Member::joined);
  return absl::OkStatus();
}

bool IsLoopback(const std::string& host) { return host == "::1" || host.starts_with("127."); }

absl::StatusOr<group::Echo> Leader::Hear(int rank, const group::Beat& beat) {
  if (beat.stopping()) AskToStop();
  const std::lock_guard lock(mutex_);
  SPARSED_RETURN_IF_ERROR(failure_);
  members_[rank].heard = Clock::now();
  group::Echo echo;
  if (!all_joined_) return echo;
  for (const Member& member : members_) echo.add_hosts(IsLoopback(member.host) ? "" : member.host);
  return echo;
}

void Leader::Leave(int rank) {
  const std::lock_guard lock(mutex_);
  if (all_joined_) {
    Fail(absl::UnavailableError(fmt::format("rank {} on {} is gone", rank, members_[rank].host)))
        .IgnoreError();
  } else {
    members_[rank] = {};  // It may be started again in time.
  }
}

grpc::Status Leader::Join(grpc::ServerContext* context,
                          grpc::ServerReaderWriter<group::Echo, group::Beat>* stream) {
  if (const absl::Status known = Authenticate(*context); !known.ok()) return ToGrpc(known);
  group::Beat beat;
  if (!stream->Read(&beat)) return grpc::Status::CANCELLED;
  if (const absl::Status admitted = Admit(beat, HostOfPeer(context->peer())); !admitted.ok()) {
    return ToGrpc(admitted);
  }
  const int rank = beat.rank();
  absl::StatusOr<group::Echo> echo;
  do {
    echo = Hear(rank, beat);
  } while (echo.ok() && stream->Write(*echo) && stream->Read(&beat));
  Leave(rank);
  return ToGrpc(echo.status());
}

grpc::Status Leader::Set(grpc::ServerContext* context, const group::Entry* entry, group::Entry*) {
  const absl::Status known = Authenticate(*context);
  return ToGrpc(known.ok() ? Set(entry->key(), entry->value()) : known);
}

grpc::Status Leader::Get(grpc::ServerContext* context, const group::Entry* entry,
                         group::Entry* found) {
  const absl::Status known = Authenticate(*context);
  const absl::StatusOr<std::string> value = known.ok() ? Get(entry->key()) : known;
  if (value.ok()) found->set_value(*value);
  return ToGrpc(value.status());
}

absl::Status Leader::Set(const std::string& key, const std::string& value) {
  const std::lock_guard lock(mutex_);
  entries_[key] = value;
  changed_.notify_all();
  return absl::OkStatus();
}

absl::StatusOr<std::string> Leader::Get(const std::string& key) {
  std::unique_lock lock(mutex_);
  changed_.wait(lock, [&] { return entries_.contains(key) || !failure_.ok(); });
  SPARSED_RETURN_IF_ERROR(failure_);
  return entries_[key];
}

std::string Leader::host() const {
  const std::lock_guard lock(mutex_);
  return entries_.at(kLeaderHostKey);
}

bool Leader::is_complete() const {
  const std::lock_guard lock(mutex_);
  return all_joined_ && entries_.contains(kLeaderHostKey);
}

int Leader::ranks_on_host() const {
  const std::string own = host();
  const std::lock_guard lock(mutex_);
  const auto is_here = [&](const Member& other) {
    return other.host == own || IsLoopback(other.host);
  };
  return 1 + static_cast<int>(std::ranges::count_if(members_, is_here));
}

absl::Status Leader::Health() {
  const std::lock_guard lock(mutex_);
  const Clock::time_point now = Clock::now();
  std::vector<int> absent;
  for (int rank = 1; rank < options_.size; ++rank) {
    const Member& member = members_[rank];
    if (!member.joined) absent.push_back(rank);
    if (!member.joined || now - member.heard <= kMaxSilence) continue;
    return Fail(absl::UnavailableError(fmt::format("rank {} on {} has been silent for {} s", rank,
                                                   member.host, kMaxSilence.count())));
  }
  if (absent.empty() || now < start_deadline_) return failure_;
  return Fail(absl::DeadlineExceededError(
      fmt::format("rank{} {} of {} did not join within {} s (--group-timeout-seconds)",
                  absent.size() > 1 ? "s" : "", fmt::join(absent, ", "), options_.size,
                  options_.start_timeout.count())));
}

}  // namespace

absl::StatusOr<std::unique_ptr<Membership>> Membership::Lead(const GroupOptions& options) {
  auto leader = std::make_unique<Leader>(options);
  SPARSED_RETURN_IF_ERROR(leader->Listen());
  return leader;
}

}  // namespace sparsed
