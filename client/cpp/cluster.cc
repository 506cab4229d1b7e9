#include "client/cpp/cluster.h"

#include <algorithm>
#include <map>
#include <random>

#include "absl/cleanup/cleanup.h"
#include "client/cpp/internal/membership.h"
#include "client/cpp/internal/placement.h"
#include "client/cpp/internal/replica_lookup.h"
#include "kernels/core/text.h"
#include "proto/cpp/errors.h"

namespace sparsed {
namespace {

constexpr int kAttemptsPerServer = 3;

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

absl::Status CheckReplicas(const Placement& placement, int servers) {
  if (placement.replicas >= 1 && placement.replicas <= servers) return absl::OkStatus();
  return Invalid("cannot keep {} replicas on {} server{}", placement.replicas, servers,
                 servers == 1 ? "" : "s");
}

// OK if all are. Otherwise it has the code and the reason of the first failure, and names them all.
absl::Status Combined(const Membership& membership, const std::vector<absl::Status>& outcomes,
                      const std::string& what) {
  const auto first = std::ranges::find_if_not(outcomes, &absl::Status::ok);
  if (first == outcomes.end()) return absl::OkStatus();
  absl::Status all(first->code(), fmt::format("{} {}", what, membership.Describe(outcomes)));
  first->ForEachPayload([&](auto key, const absl::Cord& value) { all.SetPayload(key, value); });
  return all;
}

absl::Status AcceptAny(const ReplicaLookup&) { return absl::OkStatus(); }

// Has every member that is not among `spared` drop the name, if its copy is older than this
// sequence and version. Each so learns the sequence too.
absl::Status DropOlder(const Membership& membership, const ReplicaLookup& lookup,
                       const std::string& name, int64_t sequence, const std::string& version,
                       const std::map<int, v1::ObjectInfo>& spared = {}) {
  const auto drop = [&](int i) {
    if (spared.contains(i)) return absl::OkStatus();
    return lookup.member(i)->client.DeleteOlder(name, sequence, version);
  };
  return Combined(membership, membership.ForEach(drop),
                  fmt::format("an old copy of {} may remain on", Quoted(name)));
}

// Makes `update`, which binds the name that is this `object` of `lookup`, the newest write of it.
ObjectUpdate Ordered(ObjectUpdate update, const ReplicaLookup& lookup, size_t object) {
  update.sequence = lookup.last_sequence() + 1;
  if (update.version.value_or("").empty()) update.version = NewVersion();
  if (!update.persist && lookup.IsPersistent(object)) update.persist = true;
  return update;
}

// Updates an object on each of some members, which `handles` gives by their indices. If any has
// taken an ordered update, all the other members drop their older copies of its name.
absl::StatusOr<Copies> Publish(const Membership& membership, const ReplicaLookup& lookup,
                               const std::map<int, std::string>& handles,
                               const ObjectUpdate& update, const std::string& label) {
  const std::string name = update.sequence > 0 ? update.name.value_or("") : "";
  std::mutex mutex;
  std::map<int, v1::ObjectInfo> taken;
  const auto take = [&](int i) -> absl::Status {
    if (!handles.contains(i)) return absl::OkStatus();
    const Client& client = lookup.member(i)->client;
    SPARSED_ASSIGN_OR_RETURN(v1::ObjectInfo info, client.Update(ByHandle(handles.at(i)), update));
    if (!name.empty() && info.name().empty()) {
      // A newer write has won. This one counts as having come just before it.
      client.Delete(ByHandle(info.handle())).IgnoreError();
      info.set_name(name);
    }
    const std::lock_guard lock(mutex);
    taken[i] = std::move(info);
    return absl::OkStatus();
  };
  const absl::Status took =
      Combined(membership, membership.ForEach(take), label + " was not taken by");
  if (!taken.empty() && !name.empty()) {
    const absl::Status dropped =
        DropOlder(membership, lookup, name, update.sequence, update.version.value_or(""), taken);
    if (!dropped.ok())
      return took.ok() ? dropped : WithContext(dropped, std::string(took.message()));
  }
  SPARSED_RETURN_IF_ERROR(took);
  Copies copies;
  for (const auto& [index, info] : taken) copies.push_back({membership.address(index), info});
  return copies;
}

// Has the other members drop each name that work has bound on `member`. Work that failed may have
// bound them too. Returns whether there was any.
absl::StatusOr<bool> PublishResults(const Membership& membership, const ReplicaLookup& lookup,
                                    const Member& member, const std::vector<std::string>& names,
                                    bool succeeded) {
  bool any = false;
  const auto publish = [&](const std::string& name) -> absl::Status {
    const absl::StatusOr<v1::ObjectInfo> now = member.client.Stat(ByName(name));
    if (now.ok()) {
      if (now->sequence() <= lookup.last_sequence()) return absl::OkStatus();
      any = true;
      return DropOlder(membership, lookup, name, now->sequence(), now->version(),
                       {{member.index, *now}});
    }
    absl::Status failure = now.status();
    if (IsMissing(failure)) {
      // Unless the server has restarted, the work did not bind it, or a newer write has won.
      if (!succeeded) return absl::OkStatus();
      const auto info = member.client.InfoWith({.timeout = kAnswerTime});
      if (info.ok() && info->start_id() == lookup.start_id(member.index)) return absl::OkStatus();
      failure = info.ok() ? absl::UnavailableError("it has restarted") : info.status();
    }
    return WithContext(
        failure, fmt::format("{} may have been lost with {}, and its old copies were left alone",
                             Quoted(name), Escaped(member.address)));
  };
  absl::Status status;
  for (const std::string& name : names) status.Update(publish(name));
  SPARSED_RETURN_IF_ERROR(status);
  return any;
}

// For work that has missed an object: whether the member has lost one of the first `reads` objects
// of `lookup`, or all that it had. If not, the mistake is the work's own.
bool HasLostOperand(Membership& membership, const ReplicaLookup& lookup, const MemberPtr& member,
                    size_t reads) {
  const Client& client = member->client;
  const auto info = client.InfoWith({.timeout = kAnswerTime});
  if (!info.ok() || info->start_id() != client.InfoAtConnect().start_id()) {
    membership.MarkDown(member,
                        info.ok() ? absl::UnavailableError("it has restarted") : info.status());
    return true;
  }
  for (size_t object = 0; object < reads; ++object) {
    const std::optional<v1::ObjectInfo>& copy = lookup.copy(member->index, object);
    if (copy && !client.Stat(ByHandle(copy->handle()), {.timeout = kAnswerTime}).ok()) return true;
  }
  return false;
}

}  // namespace

absl::StatusOr<Cluster> Cluster::Connect(const std::string& servers, const ClientOptions& options) {
  SPARSED_ASSIGN_OR_RETURN(std::vector<ListedServer> listed, ListServers(servers, options));
  if (listed.size() == 1) {
    SPARSED_ASSIGN_OR_RETURN(Client client, Client::Connect(listed.front().address, options));
    return Cluster(listed.front().address, std::move(client));
  }
  auto membership = std::make_shared<Membership>(std::move(listed));
  const auto any_up = [](const ReplicaLookup& lookup) { return lookup.Candidates(0).status(); };
  SPARSED_RETURN_IF_ERROR(ReplicaLookup::Take(*membership, {}, any_up).status());
  return Cluster(std::move(membership));
}

Cluster::Cluster(std::string address, Client client)
    : membership_(std::make_shared<Membership>(std::move(address), std::move(client))) {}

int Cluster::size() const { return membership_->size(); }

void Cluster::CloseSessions() const { membership_->CloseSessions(); }

void Cluster::ForEachServer(Visitor visit) const {
  membership_->ForEach([&](int i) {
    const absl::StatusOr<MemberPtr> member = membership_->Reach(i, /*insist=*/true);
    if (!member.ok()) return visit(i, membership_->address(i), member.status());
    absl::Status status = visit(i, membership_->address(i), &(*member)->client);
    if (IsDown(status)) membership_->MarkDown(*member, status);
    return status;
  });
}

MemberPtr Cluster::Only() const { return size() == 1 ? *membership_->Reach(0, false) : nullptr; }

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
                        .skip_analysis = options.skip_analysis,
                        .shard = options.shard};
  if (options.progress) {
    unnamed.progress = [&](int64_t done, int64_t total) {
      options.progress((uploads - 1) * total + done, placement.replicas * total);
    };
  }
  ObjectUpdate update{.name = options.name};
  if (options.persist && options.transient) {
    return Invalid("an upload cannot set both persist and transient");
  }
  if (options.persist || options.transient) update.persist = options.persist;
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
  SPARSED_ASSIGN_OR_RETURN(const ReplicaLookup lookup,
                           ReplicaLookup::TakeForWrite(*membership_, {ByName(name)}, AcceptAny));
  std::vector<std::string> ids;
  for (int i = 0; i < size(); ++i) ids.push_back(lookup.member(i)->id());
  std::vector<int> chosen =
      RankServers(placement.affinity.empty() ? name : placement.affinity, ids);
  chosen.resize(placement.replicas);

  // No name changes until every copy is there, so a failure up to then leaves the old ones alone.
  std::vector<RemoteObject> unnamed;
  std::map<int, std::string> handles;
  for (const int index : chosen) {
    const Member& member = *lookup.member(index);
    const absl::StatusOr<RemoteObject> made = make(member);
    SPARSED_RETURN_IF_ERROR(WithContext(made.status(), Escaped(member.address)));
    handles[index] = unnamed.emplace_back(*made).info().handle();
  }
  ObjectUpdate versioned = update;
  versioned.version = NewVersion();
  return Publish(*membership_, lookup, handles, Ordered(versioned, lookup, 0), Quoted(name));
}

absl::StatusOr<Copies> Cluster::Find(const v1::ObjectRef& ref) const {
  if (const MemberPtr only = Only()) {
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectInfo info, only->client.Stat(ref));
    return Copies{{only->address, info}};
  }
  const auto found = [](const ReplicaLookup& lookup) { return lookup.Holders(0).status(); };
  SPARSED_ASSIGN_OR_RETURN(const ReplicaLookup lookup,
                           ReplicaLookup::Take(*membership_, {ref}, found));
  Copies copies;
  SPARSED_ASSIGN_OR_RETURN(const std::vector<MemberPtr> holders, lookup.Holders(0));
  for (const MemberPtr& holder : holders) {
    if (const auto& info = lookup.copy(holder->index, 0))
      copies.push_back({holder->address, *info});
  }
  return copies;
}

absl::StatusOr<Copies> Cluster::Update(const v1::ObjectRef& ref, const ObjectUpdate& update) const {
  if (const MemberPtr only = Only()) {
    SPARSED_ASSIGN_OR_RETURN(const v1::ObjectInfo info, only->client.Update(ref, update));
    return Copies{{only->address, info}};
  }
  const std::string name = update.name.value_or("");
  std::vector<v1::ObjectRef> objects = {ref};
  if (!name.empty()) objects.push_back(ByName(name));
  const auto found = [](const ReplicaLookup& lookup) { return lookup.Holders(0).status(); };
  SPARSED_ASSIGN_OR_RETURN(const ReplicaLookup lookup,
                           ReplicaLookup::TakeForWrite(*membership_, objects, found));
  SPARSED_ASSIGN_OR_RETURN(const std::vector<MemberPtr> holders, lookup.Holders(0));
  std::map<int, std::string> handles;
  v1::ObjectInfo newest;
  for (const MemberPtr& holder : holders) {
    newest = lookup.copy(holder->index, 0).value_or(newest);
    handles[holder->index] = newest.handle();
  }
  // An older copy would stand for the name once the newest have left it.
  if (ref.has_name() && newest.sequence() > 0) {
    SPARSED_RETURN_IF_ERROR(
        DropOlder(*membership_, lookup, ref.name(), newest.sequence(), newest.version()));
  }
  ObjectUpdate change = update;
  if (change.name == newest.name()) {
    change.name.reset();  // It must not be dropped where the update fails.
  } else if (!name.empty()) {
    if (!change.version) change.version = newest.version();
    change = Ordered(change, lookup, 1);
  }
  return Publish(*membership_, lookup, handles, change, "the change of " + QuotedRef(ref));
}

absl::Status Cluster::Delete(const v1::ObjectRef& ref) const {
  if (const MemberPtr only = Only()) return only->client.Delete(ref);
  const auto exists = [](const ReplicaLookup& lookup) {
    return lookup.Exists(0) ? absl::OkStatus() : lookup.Holders(0).status();
  };
  SPARSED_ASSIGN_OR_RETURN(const ReplicaLookup lookup,
                           ReplicaLookup::TakeForWrite(*membership_, {ref}, exists));
  if (ref.has_name())
    return DropOlder(*membership_, lookup, ref.name(), lookup.last_sequence() + 1, "");
  SPARSED_ASSIGN_OR_RETURN(const std::vector<MemberPtr> holders, lookup.Holders(0));
  return holders.front()->client.Delete(ref);
}

absl::Status Cluster::Run(const std::vector<v1::ObjectRef>& reads,
                          const std::vector<std::string>& writes, Work work) const {
  if (const MemberPtr only = Only()) return work({*only, [] { return absl::OkStatus(); }});
  std::vector<v1::ObjectRef> objects = reads;
  for (const std::string& name : writes) objects.push_back(ByName(name));
  const auto runnable = [&](const ReplicaLookup& lookup) {
    return lookup.Candidates(reads.size()).status();
  };
  const int closings = membership_->closings();
  std::map<int, int> attempts;
  const auto was_tried = [&](const MemberPtr& member) { return attempts.contains(member->index); };
  while (true) {
    SPARSED_ASSIGN_OR_RETURN(const ReplicaLookup lookup,
                             writes.empty()
                                 ? ReplicaLookup::Take(*membership_, objects, runnable)
                                 : ReplicaLookup::TakeForWrite(*membership_, objects, runnable));
    std::vector<MemberPtr> candidates = *lookup.Candidates(reads.size());
    if (!std::ranges::all_of(candidates, was_tried)) std::erase_if(candidates, was_tried);
    const MemberPtr member = membership_->Acquire(candidates);
    const bool is_last = ++attempts[member->index] == kAttemptsPerServer;
    Member assigned = *member;
    if (!writes.empty()) {
      v1::WriteOrder order;
      order.set_after(lookup.last_sequence());
      for (size_t i = 0; i < writes.size(); ++i) {
        if (lookup.IsPersistent(reads.size() + i)) order.add_persistent_names(writes[i]);
      }
      assigned.client = member->client.Ordered(std::move(order));
    }
    std::optional<absl::StatusOr<bool>> outcome;
    const auto publish = [&](bool succeeded) -> const absl::StatusOr<bool>& {
      if (!outcome) outcome = PublishResults(*membership_, lookup, *member, writes, succeeded);
      return *outcome;
    };
    absl::Status status = absl::UnknownError("the work has thrown");
    {
      const absl::Cleanup release = [&] { membership_->Release(*member, status.ok()); };
      status = work({assigned, [&] { return publish(true).status(); }});
    }
    const bool failed = absl::IsUnavailable(status);
    if (failed) membership_->MarkDown(member, status);

    const absl::StatusOr<bool>& published = publish(status.ok());
    if (!published.ok()) {
      if (status.ok() || status == published.status()) return published.status();
      return WithContext(status, std::string(published.status().message()));
    }
    bool goes_on = false;
    if (failed) {
      // The work may have caused DEVICE_LOST. A batch whose connection broke may yet bind its
      // names.
      goes_on = writes.empty() && ReasonOf(status) != v1::ERROR_REASON_DEVICE_LOST;
    } else if (LacksRoom(status)) {
      status = WithContext(status, Escaped(member->address));
      goes_on = !std::ranges::all_of(candidates, was_tried);
    } else if (IsMissing(status) || IsDamaged(status)) {
      goes_on = HasLostOperand(*membership_, lookup, member, reads.size());
    }
    if (!goes_on || *published || is_last || closings != membership_->closings()) return status;
  }
}

std::vector<Answer<std::vector<v1::ObjectInfo>>> Cluster::List() const {
  return Ask<std::vector<v1::ObjectInfo>>([](const Client& client) { return client.List(); });
}

}  // namespace sparsed
