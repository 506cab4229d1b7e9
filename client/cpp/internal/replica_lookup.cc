#include "client/cpp/internal/replica_lookup.h"

#include <algorithm>
#include <thread>

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "proto/cpp/errors.h"

namespace sparsed {
namespace {

constexpr std::chrono::milliseconds kPause{100};
constexpr int kRetriesAtDisagreement = 5;

std::string AddressesOf(const std::vector<MemberPtr>& members) {
  std::vector<std::string> addresses;
  for (const MemberPtr& member : members) addresses.push_back(Escaped(member->address));
  return fmt::format("{}", fmt::join(addresses, ", "));
}

}  // namespace

std::string QuotedRef(const v1::ObjectRef& ref) {
  return Quoted(ref.has_name() ? ref.name() : ref.handle());
}

ReplicaLookup::ReplicaLookup(const Membership& membership, std::vector<v1::ObjectRef> objects)
    : membership_(&membership),
      objects_(std::move(objects)),
      members_(membership.size()),
      servers_(membership.size()),
      copies_(membership.size()) {}

absl::StatusOr<ReplicaLookup> ReplicaLookup::Take(
    Membership& membership, const std::vector<v1::ObjectRef>& objects,
    absl::FunctionRef<absl::Status(const ReplicaLookup&)> check) {
  return Take(membership, objects, check, /*for_write=*/false);
}

absl::StatusOr<ReplicaLookup> ReplicaLookup::TakeForWrite(
    Membership& membership, const std::vector<v1::ObjectRef>& objects,
    absl::FunctionRef<absl::Status(const ReplicaLookup&)> check) {
  return Take(membership, objects, check, /*for_write=*/true);
}

absl::StatusOr<ReplicaLookup> ReplicaLookup::Take(
    Membership& membership, const std::vector<v1::ObjectRef>& objects,
    absl::FunctionRef<absl::Status(const ReplicaLookup&)> check, bool for_write) {
  const auto end = std::chrono::steady_clock::now() +
                   membership.options().retry.value_or(std::chrono::seconds(0));
  for (int attempt = 0;; ++attempt) {
    ReplicaLookup lookup(membership, objects);
    SPARSED_RETURN_IF_ERROR(lookup.Ask(membership, /*insist=*/attempt > 0, for_write));
    absl::Status verdict = for_write ? lookup.CheckAllUp() : absl::OkStatus();
    if (verdict.ok()) verdict = check(lookup);
    bool all_found = true;
    for (size_t object = 0; object < objects.size(); ++object) all_found &= lookup.Exists(object);
    // A member that was skipped may be back, or a put may have moved a name between two answers.
    if (attempt == 0 && !(verdict.ok() && all_found)) continue;
    if (verdict.ok()) return lookup;
    const bool may_change = ReasonOf(verdict) == v1::ERROR_REASON_COPIES_DISAGREE
                                ? attempt < kRetriesAtDisagreement
                                : !lookup.all_up() && std::chrono::steady_clock::now() < end;
    if (!may_change) return verdict;
    std::this_thread::sleep_for(kPause);
  }
}

absl::Status ReplicaLookup::AskMember(const Member& member, bool for_write) {
  for (size_t object = 0; object < objects_.size(); ++object) {
    const auto info = member.client.Stat(objects_[object], {.timeout = kAnswerTime});
    if (ReasonOf(info.status()) == v1::ERROR_REASON_OBJECT_NOT_FOUND) continue;
    SPARSED_ASSIGN_OR_RETURN(copies_[member.index][object], info);
  }
  if (!for_write) return absl::OkStatus();
  SPARSED_ASSIGN_OR_RETURN(servers_[member.index],
                           member.client.InfoWith({.timeout = kAnswerTime}));
  return absl::OkStatus();
}

absl::Status ReplicaLookup::Ask(Membership& membership, bool insist, bool for_write) {
  failures_ = membership.ForEach([&](int i) -> absl::Status {
    copies_[i].resize(objects_.size());
    SPARSED_ASSIGN_OR_RETURN(const MemberPtr member, membership.Reach(i, insist));
    absl::Status status = AskMember(*member, for_write);
    if (status.ok()) {
      members_[i] = member;
      return status;
    }
    if (!IsDown(status)) return WithContext(status, Escaped(member->address));
    membership.MarkDown(member, status);
    std::ranges::fill(copies_[i], std::nullopt);
    return status;
  });
  for (const absl::Status& failure : failures_) {
    if (!failure.ok() && !IsDown(failure)) return failure;
  }
  return absl::OkStatus();
}

bool ReplicaLookup::all_up() const { return std::ranges::all_of(failures_, &absl::Status::ok); }

bool ReplicaLookup::Exists(size_t object) const {
  return std::ranges::any_of(copies_, [&](const auto& held) { return held[object].has_value(); });
}

bool ReplicaLookup::IsPersistent(size_t object) const {
  return std::ranges::any_of(
      copies_, [&](const auto& held) { return held[object] && held[object]->persistent(); });
}

int64_t ReplicaLookup::last_sequence() const {
  return std::ranges::max(servers_, {}, &v1::GetServerInfoResponse::last_sequence).last_sequence();
}

absl::Status ReplicaLookup::CheckAllUp() const {
  if (all_up()) return absl::OkStatus();
  return absl::UnavailableError(
      "nothing was changed, since a write needs every server, and these are down: " +
      membership_->Describe(failures_));
}

absl::StatusOr<std::vector<MemberPtr>> ReplicaLookup::Holders(size_t object) const {
  std::vector<MemberPtr> holders;
  for (const MemberPtr& member : members_) {
    if (member != nullptr && copy(member->index, object)) holders.push_back(member);
  }
  const v1::ObjectRef& ref = objects_[object];
  if (holders.empty() && all_up()) {
    return Error(v1::ERROR_REASON_OBJECT_NOT_FOUND, "no object {} {} on any of the {} servers",
                 ref.has_name() ? "is named" : "has the handle", QuotedRef(ref), members_.size());
  }
  if (holders.empty()) {
    return absl::UnavailableError(fmt::format("no server that is up has {}, and these are down: {}",
                                              QuotedRef(ref), membership_->Describe(failures_)));
  }
  const auto revision = [&](const MemberPtr& holder) {
    const v1::ObjectInfo& info = *copy(holder->index, object);
    return std::pair(info.sequence(), info.version());
  };
  const auto oldest = revision(std::ranges::min(holders, {}, revision));
  const auto newest = revision(std::ranges::max(holders, {}, revision));
  // A copy without a sequence may be older or newer than any other.
  if (holders.size() == 1 || oldest.first > 0 || (oldest == newest && !newest.second.empty())) {
    std::erase_if(holders, [&](const MemberPtr& holder) { return revision(holder) != newest; });
    return holders;
  }
  return Error(v1::ERROR_REASON_COPIES_DISAGREE,
               "the copies of {} on {} are not from one put: put or delete that name again",
               QuotedRef(ref), AddressesOf(holders));
}

absl::StatusOr<std::vector<MemberPtr>> ReplicaLookup::Candidates(size_t count) const {
  std::vector<MemberPtr> candidates = members_;
  std::erase(candidates, nullptr);
  if (candidates.empty()) {
    return absl::UnavailableError("every server is down: " + membership_->Describe(failures_));
  }
  std::vector<std::string> places;
  for (size_t object = 0; object < count; ++object) {
    SPARSED_ASSIGN_OR_RETURN(const std::vector<MemberPtr> holders, Holders(object));
    std::erase_if(candidates,
                  [&](const MemberPtr& each) { return std::ranges::count(holders, each) == 0; });
    places.push_back(fmt::format("{} is on {}", QuotedRef(objects_[object]), AddressesOf(holders)));
  }
  if (!candidates.empty()) return candidates;
  return Error(v1::ERROR_REASON_OPERANDS_APART,
               "no server has all the operands: {}; put them with the same affinity key "
               "(--affinity), or with more replicas (--replicas){}",
               fmt::join(places, "; "),
               all_up() ? "" : "; these are down: " + membership_->Describe(failures_));
}

}  // namespace sparsed
