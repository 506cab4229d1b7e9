// The members of a cluster: which are up, and how busy this client keeps each.
#pragma once

#include <chrono>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/internal/server_list.h"
#include "client/cpp/member.h"

namespace sparsed {

using MemberPtr = std::shared_ptr<const Member>;

// Whether this failure of a small call shows that its server is down.
bool IsDown(const absl::Status& status);

// Thread-safe. A member that fails loses its connection, and gets a new one when it is next
// reached.
class Membership {
 public:
  // Connects to none yet.
  explicit Membership(std::vector<ListedServer> servers);
  // Of one server, whose connection is kept whatever happens.
  Membership(std::string address, Client client);

  int size() const { return static_cast<int>(servers_.size()); }
  const std::string& address(int index) const { return servers_[index].address; }
  const ClientOptions& options() const { return servers_.front().options; }

  // Unless the caller insists, a member that failed a moment ago fails again without being asked.
  absl::StatusOr<MemberPtr> Reach(int index, bool insist);
  // Has the member skipped for a while, which doubles until it has done some work again.
  void MarkDown(const MemberPtr& member, const absl::Status& failure);

  // Calls `call` with each index, all at the same time, and returns what each call did.
  std::vector<absl::Status> ForEach(absl::FunctionRef<absl::Status(int)> call) const;

  // The candidate with the least work under way, which has one piece more until Release.
  MemberPtr Acquire(const std::vector<MemberPtr>& candidates);
  void Release(const Member& member, bool succeeded);

  // "ADDRESS (why), ..." for each outcome that is a failure. There is one for each member.
  std::string Describe(const std::vector<absl::Status>& outcomes) const;

  void CloseSessions();
  // Counts the calls of CloseSessions. Work that fails because of one must not be retried.
  int closings() const;

 private:
  using Clock = std::chrono::steady_clock;

  struct State {
    MemberPtr member;  // Null while it is down.
    absl::Status failure;
    Clock::duration pause{};
    Clock::time_point skipped_until;
    int busy = 0;

    void Fail(const absl::Status& status);
  };

  std::vector<ListedServer> servers_;
  mutable std::mutex mutex_;
  std::vector<State> states_;
  int next_ = 0;  // Round robin among the least busy.
  int closings_ = 0;
};

}  // namespace sparsed
