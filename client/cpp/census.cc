#include "client/cpp/census.h"

#include <algorithm>
#include <thread>

#include "kernels/core/status.h"
#include "kernels/core/text.h"
#include "proto/cpp/errors.h"

namespace sparsed {
namespace {

constexpr std::chrono::milliseconds kPause{100};
constexpr int kLooksAtDisagreement = 5;

std::string AddressesOf(const std::vector<MemberPtr>& members) {
  std::vector<std::string> addresses;
  for (const MemberPtr& member : members) addresses.push_back(Escaped(member->address));
  return fmt::format("{}", fmt::join(addresses, ", "));
}

}  // namespace

std::string QuotedRef(const v1::ObjectRef& ref) {
  return Quoted(ref.has_name() ? ref.name() : ref.handle());
}

Census::Census(const Roster& roster, std::vector<v1::ObjectRef> objects)
    : roster_(&roster),
      objects_(std::move(objects)),
      members_(roster.size()),
      servers_(roster.size()),
      copies_(roster.size()) {}

absl::StatusOr<Census> Census::Take(Roster& roster, const std::vector<v1::ObjectRef>& objects,
                                    absl::FunctionRef<absl::Status(const Census&)> judge) {
  return Take(roster, objects, judge, /*for_write=*/false);
}

absl::StatusOr<Census> Census::TakeForWrite(Roster& roster,
                                            const std::vector<v1::ObjectRef>& objects,
                                            absl::FunctionRef<absl::Status(const Census&)> judge) {
  return Take(roster, objects, judge, /*for_write=*/true);
}

absl::StatusOr<Census> Census::Take(Roster& roster, const std::vector<v1::ObjectRef>& objects,
                                    absl::FunctionRef<absl::Status(const Census&)> judge,
                                    bool for_write) {
  const auto end =
      std::chrono::steady_clock::now() + roster.options().retry.value_or(std::chrono::seconds(0));
  for (int look = 0;; ++look) {
    Census census(roster, objects);
    SPARSED_RETURN_IF_ERROR(census.Ask(roster, /*insist=*/look > 0, for_write));
    absl::Status verdict = for_write ? census.CheckAllUp() : absl::OkStatus();
    if (verdict.ok()) verdict = judge(census);
    bool all_found = true;
    for (size_t object = 0; object < objects.size(); ++object) all_found &= census.Exists(object);
    // A member that was skipped may be back, or a put may have moved a name between two answers.
    if (look == 0 && !(verdict.ok() && all_found)) continue;
    if (verdict.ok()) return census;
    const bool may_change = ReasonOf(verdict) == v1::ERROR_REASON_COPIES_DISAGREE
                                ? look < kLooksAtDisagreement
                                : !census.all_up() && std::chrono::steady_clock::now() < end;
    if (!may_change) return verdict;
    std::this_thread::sleep_for(kPause);
  }
}

absl::Status Census::AskMember(const Member& member, bool for_write) {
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

absl::Status Census::Ask(Roster& roster, bool insist, bool for_write) {
  failures_ = roster.ForEach([&](int i) -> absl::Status {
    copies_[i].resize(objects_.size());
    SPARSED_ASSIGN_OR_RETURN(const MemberPtr member, roster.Reach(i, insist));
    absl::Status status = AskMember(*member, for_write);
    if (status.ok()) {
      members_[i] = member;
      return status;
    }
    if (!IsDown(status)) return WithContext(status, Escaped(member->address));
    roster.MarkDown(member, status);
    std::ranges::fill(copies_[i], std::nullopt);
    return status;
  });
  for (const absl::Status& failure : failures_) {
    if (!failure.ok() && !IsDown(failure)) return failure;
  }
  return absl::OkStatus();
}

bool Census::all_up() const { return std::ranges::all_of(failures_, &absl::Status::ok); }

bool Census::Exists(size_t object) const {
  return std::ranges::any_of(copies_, [&](const auto& held) { return held[object].has_value(); });
}

bool Census::IsPersistent(size_t object) const {
  return std::ranges::any_of(
      copies_, [&](const auto& held) { return held[object] && held[object]->persistent(); });
}

int64_t Census::last_sequence() const {
  return std::ranges::max(servers_, {}, &v1::GetServerInfoResponse::last_sequence).last_sequence();
}

absl::Status Census::CheckAllUp() const {
  if (all_up()) return absl::OkStatus();
  return absl::UnavailableError(
      "nothing was changed, since a write needs every server, and these are down: " +
      roster_->Describe(failures_));
}

absl::StatusOr<std::vector<MemberPtr>> Census::Holders(size_t object) const {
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
                                              QuotedRef(ref), roster_->Describe(failures_)));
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

absl::StatusOr<std::vector<MemberPtr>> Census::Candidates(size_t count) const {
  std::vector<MemberPtr> candidates = members_;
  std::erase(candidates, nullptr);
  if (candidates.empty()) {
    return absl::UnavailableError("every server is down: " + roster_->Describe(failures_));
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
               all_up() ? "" : "; these are down: " + roster_->Describe(failures_));
}

}  // namespace sparsed
