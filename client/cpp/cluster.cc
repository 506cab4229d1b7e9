#include "client/cpp/cluster.h"

#include <algorithm>
#include <map>
#include <random>
#include <set>

#include "absl/cleanup/cleanup.h"
#include "client/cpp/census.h"
#include "client/cpp/placement.h"
#include "kernels/core/text.h"
#include "proto/cpp/errors.h"

namespace sparsed {
namespace {

std::string NewVersion() {
  std::random_device random;
  return fmt::format("{:08x}{:08x}{:08x}{:08x}", random(), random(), random(), random());
}

bool IsMissing(const absl::Status& status) {
  return ReasonOf(status) == v1::ERROR_REASON_OBJECT_NOT_FOUND;
}

bool IsDamaged(const absl::Status& status) {
  return ReasonOf(status) == v1::ERROR_REASON_OBJECT_DAMAGED;
}

bool LacksRoom(const absl::Status& status) {
  return ReasonOf(status) == v1::ERROR_REASON_OUT_OF_MEMORY ||
         ReasonOf(status) == v1::ERROR_REASON_QUOTA_EXCEEDED;
}

// A restart gives a persistent object a new handle, and leaves it its version. Without one, only
// the work's success shows that the object is new; but then it has no other copies to lose.
bool IsUnchanged(const v1::ObjectInfo& before, const v1::ObjectInfo& now, bool succeeded) {
  return before.handle() == now.handle() ||
         (before.persistent() && now.persistent() && before.version() == now.version() &&
          !(succeeded && now.version().empty()));
}

absl::Status CheckReplicas(const Placement& placement, int servers) {
  if (placement.replicas >= 1 && placement.replicas <= servers) return absl::OkStatus();
  return Invalid("cannot keep {} replicas on {} server{}", placement.replicas, servers,
                 servers == 1 ? "" : "s");
}

// OK if all are. Otherwise it has the code and the reason of the first failure, and names them all.
absl::Status Combined(const Roster& roster, const std::vector<absl::Status>& outcomes,
                      const std::string& what) {
  const auto first = std::ranges::find_if_not(outcomes, &absl::Status::ok);
  if (first == outcomes.end()) return absl::OkStatus();
  absl::Status all(first->code(), fmt::format("{} {}", what, roster.Describe(outcomes)));
  first->ForEachPayload([&](auto key, const absl::Cord& value) { all.SetPayload(key, value); });
  return all;
}

// Deletes the name on every member that is not among `kept`. All must have been up for `census`.
absl::Status DropElsewhere(const Roster& roster, const Census& census, const std::string& name,
                           const std::map<int, v1::ObjectInfo>& kept) {
  const auto drop = [&](int i) {
    if (kept.contains(i)) return absl::OkStatus();
    const absl::Status status = census.member(i)->client.Delete(ByName(name));
    return IsMissing(status) ? absl::OkStatus() : status;
  };
  return Combined(roster, roster.ForEach(drop),
                  fmt::format("an old copy of {} may remain on", Quoted(name)));
}

// Updates an object on each of some members, which `handles` gives by their indices. If any has
// taken a new name, all the other members drop that name, so that no old copy stands beside the
// new.
absl::StatusOr<Copies> Publish(const Roster& roster, const Census& census,
                               const std::map<int, std::string>& handles,
                               const ObjectUpdate& update, const std::string& label) {
  std::mutex mutex;
  std::map<int, v1::ObjectInfo> taken;
  const auto take = [&](int i) -> absl::Status {
    if (!handles.contains(i)) return absl::OkStatus();
    SPARSED_ASSIGN_OR_RETURN(v1::ObjectInfo info,
                             census.member(i)->client.Update(ByHandle(handles.at(i)), update));
    const std::lock_guard lock(mutex);
    taken[i] = std::move(info);
    return absl::OkStatus();
  };
  const absl::Status took = Combined(roster, roster.ForEach(take), label + " was not taken by");
  if (!taken.empty() && !update.name.value_or("").empty()) {
    const absl::Status dropped = DropElsewhere(roster, census, *update.name, taken);
    if (!dropped.ok())
      return took.ok() ? dropped : WithContext(dropped, std::string(took.message()));
  }
  SPARSED_RETURN_IF_ERROR(took);
  Copies copies;
  for (const auto& [index, info] : taken) copies.push_back({roster.address(index), info});
  return copies;
}

// Gives a version to each name that work has bound on `member`, and drops it elsewhere. Work that
// failed may have bound them too. The names are the last objects of `census`, from `first` on.
// Returns whether there was any.
absl::StatusOr<bool> PublishResults(const Roster& roster, const Census& census,
                                    const Member& member, const std::vector<std::string>& names,
                                    size_t first, bool succeeded) {
  bool any = false;
  absl::Status status;
  for (size_t i = 0; i < names.size(); ++i) {
    const std::optional<v1::ObjectInfo>& before = census.copy(member.index, first + i);
    const absl::StatusOr<v1::ObjectInfo> now = member.client.Stat(ByName(names[i]));
    if (!now.ok() && (succeeded || !IsMissing(now.status()))) {
      status.Update(
          WithContext(now.status(), fmt::format("{} may have been lost with {}, and its "
                                                "old copies were left alone",
                                                Quoted(names[i]), Escaped(member.address))));
    }
    if (!now.ok() || (before && IsUnchanged(*before, *now, succeeded))) continue;
    any = true;
    status.Update(Publish(roster, census, {{member.index, now->handle()}},
                          {.name = names[i], .version = NewVersion()}, Quoted(names[i]))
                      .status());
  }
  SPARSED_RETURN_IF_ERROR(status);
  return any;
}

}  // namespace

absl::StatusOr<Cluster> Cluster::Connect(const std::string& servers, const ClientOptions& options) {
  SPARSED_ASSIGN_OR_RETURN(std::vector<ListedServer> listed, ListServers(servers, options));
  if (listed.size() == 1) {
    SPARSED_ASSIGN_OR_RETURN(Client client, Client::Connect(listed.front().address, options));
    return Cluster(listed.front().address, std::move(client));
  }
  auto roster = std::make_shared<Roster>(std::move(listed));
  const auto any_up = [](const Census& census) { return census.Candidates(0).status(); };
  SPARSED_RETURN_IF_ERROR(Census::Take(*roster, {}, any_up).status());
  return Cluster(std::move(roster));
}

Cluster::Cluster(std::string address, Client client)
    : roster_(std::make_shared<Roster>(std::move(address), std::move(client))) {}

MemberPtr Cluster::Only() const { return size() == 1 ? *roster_->Reach(0, false) : nullptr; }

absl::StatusOr<Copies> Cluster::Put(const HostObject& object, const UploadOptions& options,
                                    const Placement& placement) const {
  SPARSED_RETURN_IF_ERROR(CheckReplicas(placement, size()));
  if (options.name.empty()) return Invalid("a name cannot be empty");
  if (const MemberPtr only = Only()) {
    SPARSED_ASSIGN_OR_RETURN(const RemoteObject remote, only->client.Upload(object, options));
    return Copies{{only->address, remote.info()}};
  }
  int64_t uploads = 0;
  UploadOptions unnamed{.keep_mapping = options.keep_mapping,
                        .skip_analysis = options.skip_analysis};
  if (options.progress) {
    unnamed.progress = [&](int64_t done, int64_t total) {
      options.progress((uploads - 1) * total + done, placement.replicas * total);
    };
  }
  ObjectUpdate update{.name = options.name};
  if (options.persist) update.persist = true;
  if (options.pin) update.pin = true;
  const auto upload = [&](const Member& member) {
    ++uploads;
    return member.client.Upload(object, unnamed);
  };
  return Put(upload, update, placement);
}

absl::StatusOr<Copies> Cluster::Put(Maker make, const ObjectUpdate& update,
                                    const Placement& placement) const {
  SPARSED_RETURN_IF_ERROR(CheckReplicas(placement, size()));
  const std::string name = update.name.value_or("");
  if (name.empty()) return Invalid("a name cannot be empty");
  if (const MemberPtr only = Only()) {
    SPARSED_ASSIGN_OR_RETURN(const RemoteObject made, make(*only));
    return Update(made.ref(), update);
  }
  SPARSED_ASSIGN_OR_RETURN(const Census census,
                           Census::Take(*roster_, {ByName(name)}, &Census::CheckAllUp));
  std::vector<std::string> ids;
  for (int i = 0; i < size(); ++i) ids.push_back(census.member(i)->id());
  std::vector<int> chosen =
      RankServers(placement.affinity.empty() ? name : placement.affinity, ids);
  chosen.resize(placement.replicas);

  // No name changes until every copy is there, so a failure up to then leaves the old ones alone.
  std::vector<RemoteObject> unnamed;
  std::map<int, std::string> handles;
  for (const int index : chosen) {
    const Member& member = *census.member(index);
    const absl::StatusOr<RemoteObject> made = make(member);
    SPARSED_RETURN_IF_ERROR(WithContext(made.status(), Escaped(member.address)));
    handles[index] = unnamed.emplace_back(*made).info().handle();
  }
  ObjectUpdate versioned = update;
  versioned.version = NewVersion();
  return Publish(*roster_, census, handles, versioned, Quoted(name));
}

absl::StatusOr<Copies> Cluster::Find(const v1::ObjectRef& ref) const {
  if (const MemberPtr only = Only()) {
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectInfo info, only->client.Stat(ref));
    return Copies{{only->address, info}};
  }
  const auto found = [](const Census& census) { return census.Holders(0).status(); };
  SPARSED_ASSIGN_OR_RETURN(const Census census, Census::Take(*roster_, {ref}, found));
  Copies copies;
  for (int i = 0; i < size(); ++i) {
    if (const auto& info = census.copy(i, 0)) copies.push_back({roster_->address(i), *info});
  }
  return copies;
}

absl::StatusOr<Copies> Cluster::Update(const v1::ObjectRef& ref, const ObjectUpdate& update) const {
  if (const MemberPtr only = Only()) {
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectInfo info, only->client.Update(ref, update));
    return Copies{{only->address, info}};
  }
  const auto writable = [](const Census& census) {
    SPARSED_RETURN_IF_ERROR(census.CheckAllUp());
    return census.Holders(0).status();
  };
  SPARSED_ASSIGN_OR_RETURN(const Census census, Census::Take(*roster_, {ref}, writable));
  std::map<int, std::string> handles;
  ObjectUpdate change = update;
  for (int i = 0; i < size(); ++i) {
    const std::optional<v1::ObjectInfo>& info = census.copy(i, 0);
    if (!info) continue;
    handles[i] = info->handle();
    // The name that it has already must not be dropped anywhere.
    if (change.name == info->name()) change.name.reset();
  }
  return Publish(*roster_, census, handles, change, "the change of " + QuotedRef(ref));
}

absl::Status Cluster::Delete(const v1::ObjectRef& ref) const {
  if (const MemberPtr only = Only()) return only->client.Delete(ref);
  SPARSED_ASSIGN_OR_RETURN(const Census census, Census::Take(*roster_, {ref}, &Census::CheckAllUp));
  std::vector<absl::Status> outcomes =
      roster_->ForEach([&](int i) { return census.member(i)->client.Delete(ref); });
  if (std::ranges::all_of(outcomes, IsMissing)) return outcomes.front();
  std::ranges::replace_if(outcomes, IsMissing, absl::OkStatus());
  return Combined(*roster_, outcomes, fmt::format("a copy of {} may remain on", QuotedRef(ref)));
}

absl::Status Cluster::Run(const std::vector<v1::ObjectRef>& reads,
                          const std::vector<std::string>& writes, Work work) const {
  if (const MemberPtr only = Only()) return work({*only, [] { return absl::OkStatus(); }});
  std::vector<v1::ObjectRef> objects = reads;
  for (const std::string& name : writes) objects.push_back(ByName(name));
  const auto runnable = [&](const Census& census) {
    if (!writes.empty()) SPARSED_RETURN_IF_ERROR(census.CheckAllUp());
    return census.Candidates(reads.size()).status();
  };
  const int closings = roster_->closings();
  std::set<int> tried;
  const auto was_tried = [&](const MemberPtr& member) { return tried.contains(member->index); };
  for (int attempt = 0;; ++attempt) {
    SPARSED_ASSIGN_OR_RETURN(const Census census, Census::Take(*roster_, objects, runnable));
    std::vector<MemberPtr> candidates = *census.Candidates(reads.size());
    if (!std::ranges::all_of(candidates, was_tried)) std::erase_if(candidates, was_tried);
    const MemberPtr member = roster_->Acquire(candidates);
    tried.insert(member->index);
    std::optional<absl::StatusOr<bool>> outcome;
    const auto publish = [&](bool succeeded) -> const absl::StatusOr<bool>& {
      if (!outcome)
        outcome = PublishResults(*roster_, census, *member, writes, reads.size(), succeeded);
      return *outcome;
    };
    absl::Status status = absl::UnknownError("the work has thrown");
    {
      const absl::Cleanup release = [&] { roster_->Release(*member, status.ok()); };
      status = work({*member, [&] { return publish(true).status(); }});
    }
    const bool failed = absl::IsUnavailable(status);
    if (failed) roster_->MarkDown(member, status);

    const absl::StatusOr<bool>& published = publish(status.ok());
    if (!published.ok()) {
      if (status.ok() || status == published.status()) return published.status();
      return WithContext(status, std::string(published.status().message()));
    }
    const bool full = LacksRoom(status);
    if (full) status = WithContext(status, Escaped(member->address));
    const bool another_may_do = IsMissing(status) || IsDamaged(status) ||
                                (full && !std::ranges::all_of(candidates, was_tried));
    // The work may have caused DEVICE_LOST. A batch whose connection broke may yet bind its names.
    const bool goes_on = failed ? writes.empty() && ReasonOf(status) != v1::ERROR_REASON_DEVICE_LOST
                                : another_may_do && !*published;
    if (!goes_on || attempt == size() || closings != roster_->closings()) return status;
  }
}

std::vector<Answer<std::vector<v1::ObjectInfo>>> Cluster::List() const {
  return Ask<std::vector<v1::ObjectInfo>>([](const Client& client) { return client.List(); });
}

}  // namespace sparsed
