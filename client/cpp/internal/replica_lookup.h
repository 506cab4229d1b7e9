// What the members of a cluster hold, as they have just said. Clients keep no other record of it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/internal/membership.h"

namespace sparsed {

class ReplicaLookup {
 public:
  // Asks every member for `objects`, until `check` accepts the answers. Gives a put that is under
  // way a moment to end, and members that are down the retry time, if one is set.
  static absl::StatusOr<ReplicaLookup> Take(
      Membership& membership, const std::vector<v1::ObjectRef>& objects,
      absl::FunctionRef<absl::Status(const ReplicaLookup&)> check);

  // The same for a write, which needs every member, and their sequences.
  static absl::StatusOr<ReplicaLookup> TakeForWrite(
      Membership& membership, const std::vector<v1::ObjectRef>& objects,
      absl::FunctionRef<absl::Status(const ReplicaLookup&)> check);

  // Null for one that is down.
  const MemberPtr& member(int index) const { return members_[index]; }
  // `object` is a position among those that were asked for.
  const std::optional<v1::ObjectInfo>& copy(int index, size_t object) const {
    return copies_[index][object];
  }

  // Whether any member has a copy, and whether any has a persistent one.
  bool Exists(size_t object) const;
  bool IsPersistent(size_t object) const;

  // These two need TakeForWrite.
  // The highest on any member. A write that has returned has left its own on all of them.
  int64_t last_sequence() const;
  const std::string& start_id(int index) const { return servers_[index].start_id(); }

  // The members with the newest copy; at least one.
  absl::StatusOr<std::vector<MemberPtr>> Holders(size_t object) const;
  // The members that hold all of the first `count` objects; at least one.
  absl::StatusOr<std::vector<MemberPtr>> Candidates(size_t count) const;

 private:
  ReplicaLookup(const Membership& membership, std::vector<v1::ObjectRef> objects);

  static absl::StatusOr<ReplicaLookup> Take(
      Membership& membership, const std::vector<v1::ObjectRef>& objects,
      absl::FunctionRef<absl::Status(const ReplicaLookup&)> check, bool for_write);
  absl::Status Ask(Membership& membership, bool insist, bool for_write);
  absl::Status AskMember(const Member& member, bool for_write);
  absl::Status CheckAllUp() const;
  bool all_up() const;

  const Membership* membership_;
  std::vector<v1::ObjectRef> objects_;
  std::vector<MemberPtr> members_;
  std::vector<absl::Status> failures_;
  std::vector<v1::GetServerInfoResponse> servers_;
  std::vector<std::vector<std::optional<v1::ObjectInfo>>> copies_;
};

// The name or the handle, for a message.
std::string QuotedRef(const v1::ObjectRef& ref);

}  // namespace sparsed
