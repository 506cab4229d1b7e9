// The calls that publish, rename and delete objects. Each changes the disk first, in one commit,
// and then the store. A file is written before that, without the locks, since that can take long.
#include <algorithm>
#include <unordered_set>

#include "proto/cpp/errors.h"
#include "server/objects/store.h"
#include "server/persist/data_dir.h"
#include "server/persist/random_token.h"

namespace sparsed {
namespace {

constexpr size_t kMaxVersionBytes = 255;

absl::Status Check(const StillWanted& wanted) { return wanted ? wanted() : absl::OkStatus(); }

absl::Status CheckRevision(const Revision& revision) {
  if (revision.sequence < 0 || revision.sequence > kMaxSequence) {
    return Invalid("a sequence is from 0 to 2^62, not {}", revision.sequence);
  }
  if (revision.version.size() <= kMaxVersionBytes) return absl::OkStatus();
  return Invalid("a version has at most {} bytes", kMaxVersionBytes);
}

bool HasName(const Object& object) { return !object.name.empty(); }

}  // namespace

absl::Status Store::Publish(std::span<Object> objects, const std::string& session,
                            const PublishOptions& options) {
  Revision revision;
  if (options.order != nullptr && std::ranges::any_of(objects, HasName)) {
    SPARSED_ASSIGN_OR_RETURN(revision, NextRevision(*options.order));
    const auto& names = options.order->persistent_names();
    const std::unordered_set<std::string_view> elsewhere(names.begin(), names.end());
    for (Object& object : objects) {
      if (!object.persist && elsewhere.contains(object.name)) object.persist = true;
    }
  }
  Entries entries;
  std::vector<ObjectStorage::Use> uses;
  for (const Object& object : objects) {
    SPARSED_RETURN_IF_ERROR(CheckName(object.name));
    if (object.persist.value_or(false)) SPARSED_RETURN_IF_ERROR(CheckMayPersist(object.name));
    ObjectStorage& storage = *entries.emplace_back(NewEntry(object.value))->storage;
    uses.push_back(storage.TryUse());
    storage.SetPinned(object.pinned);
  }
  // Files are staged without the locks, so a name may have become persistent by the next attempt.
  // Each failed attempt stages at least one more file.
  Files staged(objects.size());
  while (true) {
    SPARSED_ASSIGN_OR_RETURN(const bool published,
                             TryPublish(objects, entries, staged, revision, session, options));
    if (published) return absl::OkStatus();
  }
}

absl::StatusOr<bool> Store::TryPublish(std::span<Object> objects, const Entries& entries,
                                       Files& staged, const Revision& revision,
                                       const std::string& session, const PublishOptions& options) {
  Garbage garbage;
  Entries displaced;
  std::unique_lock naming(naming_, std::defer_lock);
  if (std::ranges::any_of(objects, HasName)) naming.lock();
  SPARSED_RETURN_IF_ERROR(Check(options.wanted));
  std::unique_lock lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const Id owner, Owner(session));
  std::vector<Naming> namings;
  Files arriving;
  int64_t more_bytes = 0;
  for (size_t i = 0; i < objects.size(); ++i) {
    namings.push_back(NamingOf(objects[i], revision));
    more_bytes += entries[i]->storage->layout().counted_bytes();
    if (namings[i].persistent) arriving.push_back(staged[i]);
    if (std::shared_ptr<Entry> old = Named(namings[i].name)) displaced.push_back(std::move(old));
  }
  for (const auto& old : displaced) more_bytes -= old->storage->layout().counted_bytes();
  SPARSED_RETURN_IF_ERROR(CheckRoom(std::ssize(objects) - std::ssize(displaced)));
  SPARSED_ASSIGN_OR_RETURN(const Charge until_placed,
                           Charge::Take(options.quota, std::max<int64_t>(more_bytes, 0)));

  if (std::ranges::count(arriving, nullptr) > 0) {
    lock.unlock();
    naming.unlock();
    for (size_t i = 0; i < objects.size(); ++i) {
      if (!namings[i].persistent || staged[i] != nullptr) continue;
      SPARSED_RETURN_IF_ERROR(Check(options.wanted));
      SPARSED_ASSIGN_OR_RETURN(staged[i], Stage(namings[i], objects[i].value, *options.stream));
    }
    return false;
  }
  SPARSED_RETURN_IF_ERROR(ChangeFiles(arriving, displaced, lock));
  for (size_t i = 0; i < objects.size(); ++i) {
    Entry& entry = *entries[i];
    if (namings[i].persistent) entry.storage->SetFile(entry.file = staged[i]);
    entry.revision = namings[i].revision;
    Place(entries[i], namings[i].name, owner, garbage);
    objects[i] = entry.Snapshot();
  }
  return true;
}

Store::Naming Store::NamingOf(const Object& object, const Revision& revision) const {
  if (object.name.empty() || IsSuperseded(object.name, revision)) return {};
  return {object.name, revision, object.persist.value_or(IsPersistent(object.name))};
}

absl::StatusOr<Object> Store::Update(const v1::ObjectRef& ref, Change change, Stream& stream,
                                     const StillWanted& wanted) {
  const std::string name = change.name.value_or("");
  SPARSED_RETURN_IF_ERROR(CheckName(name));
  SPARSED_RETURN_IF_ERROR(CheckRevision({change.sequence, change.version.value_or("")}));
  if (change.sequence > 0 && (name.empty() || !change.version)) {
    return Invalid("a sequence needs a name and a version");
  }
  if (change.order != nullptr && change.version) {
    return Invalid("with an order, the server chooses the sequence and the version");
  }
  if (change.order != nullptr && !name.empty()) {
    SPARSED_ASSIGN_OR_RETURN(const Revision revision, NextRevision(*change.order));
    change.sequence = revision.sequence;
    change.version = revision.version;
    if (!change.persist && std::ranges::count(change.order->persistent_names(), name) > 0) {
      change.persist = true;
    }
  }
  // An attempt fails only because another call has succeeded, so the store makes progress.
  while (true) {
    SPARSED_ASSIGN_OR_RETURN(std::optional<Object> object, TryUpdate(ref, change, stream, wanted));
    if (object) return *std::move(object);
  }
}

Store::Naming Store::NamingAfter(const Entry& entry, const Change& change) const {
  Naming after{change.name.value_or(entry.name),
               {change.sequence, change.version.value_or(entry.revision.version)}};
  if (IsSuperseded(after.name, after.revision)) {
    return after.name == entry.name ? entry.naming() : Naming();
  }
  // A sequence orders the writes of one name, and means nothing under another.
  if (after.name == entry.name && !change.version) after.revision = entry.revision;
  after.persistent = change.persist.value_or(!after.name.empty() &&
                                             (entry.file != nullptr || IsPersistent(after.name)));
  return after;
}

absl::StatusOr<std::optional<Object>> Store::TryUpdate(const v1::ObjectRef& ref,
                                                       const Change& change, Stream& stream,
                                                       const StillWanted& wanted) {
  Garbage garbage;
  Entries leaving;
  ObjectStorage::Use use;
  Entry before;
  Files staged;
  std::unique_lock naming(naming_);
  SPARSED_RETURN_IF_ERROR(Check(wanted));
  std::unique_lock lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const Id owner, Owner(change.session));
  SPARSED_ASSIGN_OR_RETURN(const auto entry, Resolve(ref));
  last_sequence_ = std::max(last_sequence_, change.sequence);
  before = *entry;
  const Naming after = NamingAfter(before, change);
  if (after.persistent) SPARSED_RETURN_IF_ERROR(CheckMayPersist(after.name));
  const bool renames = after.name != before.name;
  const bool changes_file =
      (after.persistent || before.file != nullptr) && after != before.naming();

  if (changes_file || change.pin.value_or(false)) {
    lock.unlock();
    naming.unlock();
    SPARSED_ASSIGN_OR_RETURN(use, before.storage->FetchOrWait(stream));
    if (changes_file && after.persistent) {
      SPARSED_ASSIGN_OR_RETURN(staged.emplace_back(), Stage(after, use.value(), stream));
    }
    naming.lock();
    SPARSED_RETURN_IF_ERROR(Check(wanted));
    lock.lock();
    if (!objects_.contains(before.id) || entry->naming() != before.naming() ||
        entry->file != before.file || NamingAfter(*entry, change) != after) {
      return std::nullopt;
    }
  }
  if (const std::shared_ptr<Entry> old = Named(after.name); old && renames) leaving.push_back(old);
  if (changes_file) leaving.push_back(entry);
  SPARSED_RETURN_IF_ERROR(ChangeFiles(staged, leaving, lock));
  if (changes_file)
    before.storage->SetFile(entry->file = staged.empty() ? nullptr : staged.front());
  if (change.pin) before.storage->SetPinned(*change.pin);
  entry->revision = after.revision;
  if (renames) Place(entry, after.name, owner, garbage);
  return entry->Snapshot();
}

absl::Status Store::Delete(const v1::ObjectRef& ref, bool unless_named, const StillWanted& wanted) {
  Garbage garbage;
  const std::lock_guard naming(naming_);
  std::unique_lock lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const auto entry, Resolve(ref));
  if (unless_named && !entry->name.empty()) return absl::OkStatus();
  if (!entry->name.empty()) SPARSED_RETURN_IF_ERROR(Check(wanted));
  garbage = {entry};
  SPARSED_RETURN_IF_ERROR(ChangeFiles({}, {entry}, lock));
  Remove(entry->id, RemovalCause::kDeleted, garbage);
  return absl::OkStatus();
}

absl::Status Store::DeleteOlder(const std::string& name, const Revision& revision,
                                const StillWanted& wanted) {
  SPARSED_RETURN_IF_ERROR(CheckName(name));
  SPARSED_RETURN_IF_ERROR(CheckRevision(revision));
  v1::ObjectRef ref;
  ref.set_name(name);
  Garbage garbage;
  const std::lock_guard naming(naming_);
  SPARSED_RETURN_IF_ERROR(Check(wanted));
  std::unique_lock lock(mutex_);
  last_sequence_ = std::max(last_sequence_, revision.sequence);
  tombstones_.Add(name, revision);
  SPARSED_ASSIGN_OR_RETURN(const auto entry, Resolve(ref));
  if (entry->revision >= revision) return absl::OkStatus();
  garbage = {entry};
  SPARSED_RETURN_IF_ERROR(ChangeFiles({}, {entry}, lock));
  // With a version, the cause is a write that bound the name on another server.
  Remove(entry->id, revision.version.empty() ? RemovalCause::kDeleted : RemovalCause::kRebound,
         garbage);
  return absl::OkStatus();
}

void Store::Drop(const std::string& handle) {
  Garbage garbage;
  const std::lock_guard lock(mutex_);
  if (const std::shared_ptr<Entry> entry = WithHandle(handle); entry && entry->name.empty()) {
    Remove(entry->id, RemovalCause::kDeleted, garbage);
  }
}

absl::StatusOr<Revision> Store::NextRevision(const v1::WriteOrder& order) {
  SPARSED_RETURN_IF_ERROR(CheckRevision({order.after()}));
  Revision next{.version = RandomToken(2)};
  const std::lock_guard lock(mutex_);
  next.sequence = std::max(last_sequence_, order.after()) + 1;
  SPARSED_RETURN_IF_ERROR(CheckRevision(next));
  last_sequence_ = next.sequence;
  return next;
}

bool Store::IsPersistent(const std::string& name) const {
  const std::shared_ptr<Entry> entry = Named(name);
  return entry != nullptr && entry->file != nullptr;
}

bool Store::IsSuperseded(const std::string& name, const Revision& revision) const {
  if (revision.sequence == 0) return false;
  const std::shared_ptr<Entry> entry = Named(name);
  return (entry != nullptr && entry->revision > revision) || tombstones_.HasNewer(name, revision);
}

absl::StatusOr<std::shared_ptr<ObjectFile>> Store::Stage(const Naming& naming, const Value& value,
                                                         Stream& stream) const {
  return options_.data_dir->Stage(
      {.space = space(), .name = naming.name, .revision = naming.revision}, value, stream);
}

absl::Status Store::ChangeFiles(const Files& staged, const Entries& leaving,
                                std::unique_lock<std::mutex>& lock) const {
  Files old;
  for (const std::shared_ptr<Entry>& entry : leaving) {
    if (entry->file != nullptr) old.push_back(entry->file);
  }
  if (staged.empty() && old.empty()) return absl::OkStatus();
  lock.unlock();
  absl::Status status = options_.data_dir->Commit(staged, old);
  lock.lock();
  return status;
}

}  // namespace sparsed
