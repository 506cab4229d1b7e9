#include "client/cpp/internal/membership.h"

#include <algorithm>
#include <random>
#include <thread>

#include "kernels/core/text.h"

namespace sparsed {
namespace {

constexpr std::chrono::milliseconds kFirstPause{100};
constexpr std::chrono::seconds kMaxPause{10};

}  // namespace

bool IsDown(const absl::Status& status) {
  return absl::IsUnavailable(status) || absl::IsDeadlineExceeded(status);
}

Membership::Membership(std::vector<ListedServer> servers)
    : servers_(std::move(servers)),
      states_(servers_.size()),
      // Clients that each do one thing must not all choose the same member.
      next_(static_cast<int>(std::random_device()() % servers_.size())) {
  for (ListedServer& server : servers_) server.options.fail_fast = true;
}

Membership::Membership(std::string address, Client client) : servers_{{address}}, states_(1) {
  states_.front().member =
      std::make_shared<Member>(Member{0, std::move(address), std::move(client)});
}

void Membership::State::Fail(const absl::Status& status) {
  failure = status;
  pause = std::clamp<Clock::duration>(2 * pause, kFirstPause, kMaxPause);
  skipped_until = Clock::now() + pause;
}

absl::StatusOr<MemberPtr> Membership::Reach(int index, bool insist) {
  State& state = states_[index];
  {
    const std::lock_guard lock(mutex_);
    if (state.member != nullptr) return state.member;
    if (!state.failure.ok() && !insist && Clock::now() < state.skipped_until) return state.failure;
    // One thread at a time waits for a host that is silent.
    state.skipped_until = Clock::now() + kAnswerTime;
  }
  const absl::StatusOr<Client> client = Client::Connect(address(index), servers_[index].options);
  const std::lock_guard lock(mutex_);
  if (state.member != nullptr) return state.member;
  if (!client.ok()) {
    state.Fail(IsDown(client.status()) ? client.status()
                                       : WithContext(client.status(), Escaped(address(index))));
    return state.failure;
  }
  const auto member = std::make_shared<const Member>(Member{index, address(index), *client});
  for (const State& other : states_) {
    if (other.member == nullptr || other.member->id() != member->id()) continue;
    state.Fail(
        Invalid("{} and {} both have the id {}: list a server once, and give each its own "
                "--server-id",
                Escaped(other.member->address), Escaped(member->address), Quoted(member->id())));
    return state.failure;
  }
  return state.member = member;
}

void Membership::MarkDown(const MemberPtr& member, const absl::Status& failure) {
  const std::lock_guard lock(mutex_);
  State& state = states_[member->index];
  // The failure may be of a connection that has been replaced since.
  if (size() == 1 || state.member != member) return;
  state.member = nullptr;
  state.Fail(failure);
}

std::vector<absl::Status> Membership::ForEach(absl::FunctionRef<absl::Status(int)> call) const {
  std::vector<absl::Status> outcomes(size());
  std::vector<std::jthread> threads;
  for (int i = 1; i < size(); ++i) threads.emplace_back([&, i] { outcomes[i] = call(i); });
  outcomes[0] = call(0);
  threads.clear();
  return outcomes;
}

MemberPtr Membership::Acquire(const std::vector<MemberPtr>& candidates) {
  const std::lock_guard lock(mutex_);
  MemberPtr chosen = std::ranges::min(candidates, {}, [&](const MemberPtr& member) {
    return std::pair(states_[member->index].busy, (member->index - next_ + size()) % size());
  });
  ++states_[chosen->index].busy;
  next_ = (chosen->index + 1) % size();
  return chosen;
}

void Membership::Release(const Member& member, bool succeeded) {
  const std::lock_guard lock(mutex_);
  --states_[member.index].busy;
  if (succeeded) states_[member.index].pause = {};
}

std::string Membership::Describe(const std::vector<absl::Status>& outcomes) const {
  std::vector<std::string> parts;
  for (int i = 0; i < size(); ++i) {
    if (outcomes[i].ok()) continue;
    parts.push_back(
        fmt::format("{} ({})", Escaped(address(i)), std::string(outcomes[i].message())));
  }
  return fmt::format("{}", fmt::join(parts, ", "));
}

void Membership::CloseSessions() {
  std::vector<MemberPtr> members;
  {
    const std::lock_guard lock(mutex_);
    ++closings_;
    for (const State& state : states_) members.push_back(state.member);
  }
  ForEach([&](int i) {
    if (members[i] != nullptr) members[i]->client.CloseSession();
    return absl::OkStatus();
  });
}

int Membership::closings() const {
  const std::lock_guard lock(mutex_);
  return closings_;
}

}  // namespace sparsed
