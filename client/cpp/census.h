// What the members of a cluster hold, as they have just said. Clients keep no other record of it.
#pragma once

#include <optional>
#include <string>
#include <vector>

#include "absl/functional/function_ref.h"
#include "client/cpp/roster.h"

namespace sparsed {

class Census {
 public:
  // Asks every member for `objects`, until `judge` accepts the answers. Gives a put that is under
  // way a moment to end, and members that are down the retry time, if one is set.
  static absl::StatusOr<Census> Take(Roster& roster, const std::vector<v1::ObjectRef>& objects,
                                     absl::FunctionRef<absl::Status(const Census&)> judge);

  // Null for one that is down.
  const MemberPtr& member(int index) const { return members_[index]; }
  // `object` is a position among those that were asked for.
  const std::optional<v1::ObjectInfo>& copy(int index, size_t object) const {
    return copies_[index][object];
  }

  // Fails unless every member is up, as a write needs.
  absl::Status CheckAllUp() const;
  // At least one, and all with the same version.
  absl::StatusOr<std::vector<MemberPtr>> Holders(size_t object) const;
  // The members that hold all of the first `count` objects; at least one.
  absl::StatusOr<std::vector<MemberPtr>> Candidates(size_t count) const;

 private:
  Census(const Roster& roster, std::vector<v1::ObjectRef> objects);

  absl::Status Ask(Roster& roster, bool insist);
  bool all_up() const;

  const Roster* roster_;
  std::vector<v1::ObjectRef> objects_;
  std::vector<MemberPtr> members_;
  std::vector<absl::Status> failures_;
  std::vector<std::vector<std::optional<v1::ObjectInfo>>> copies_;
};

// The name or the handle, for a message.
std::string QuotedRef(const v1::ObjectRef& ref);

}  // namespace sparsed
