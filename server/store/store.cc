// The store's objects and names. store_leases.cc has its sessions and resources.
#include "server/store/store.h"

#include <charconv>

#include "proto/cpp/errors.h"
#include "server/store/data_dir.h"
#include "server/store/random_token.h"

namespace sparsed {
namespace {

constexpr char kObject[] = "obj";
constexpr char kPage[] = "page";
constexpr size_t kLongestVersion = 255;

absl::Status Check(const StillWanted& wanted) { return wanted ? wanted() : absl::OkStatus(); }

}  // namespace

Store::Store(const Limits& limits, StoreOptions options)
    : limits_(limits), options_(std::move(options)), token_(RandomToken(1)) {}

std::string Store::Format(const char* prefix, Id id) const {
  return fmt::format("{}:{}-{}", prefix, token_, id);
}

Store::Id Store::NumberIn(const std::string& text) {
  Id id = 0;
  std::from_chars(text.data() + (text.rfind('-') + 1), text.data() + text.size(), id);
  return id;
}

Object Store::Entry::Snapshot() const {
  Residence::State state = home->Peek();
  return {handle, name,   std::move(state.value), file != nullptr, state.pinned, state.location,
          home,   version};
}

absl::Status Store::CheckName(const std::string& name) const {
  if (std::ssize(name) <= limits_.name_bytes) return absl::OkStatus();
  return Error(v1::ERROR_REASON_REQUEST_TOO_LARGE,
               "a name has at most {} bytes (--max-name-bytes), and this one has {}",
               limits_.name_bytes, name.size());
}

absl::Status Store::CheckMayPersist(const std::string& name) const {
  if (!has_data_dir()) {
    return Error(v1::ERROR_REASON_NOT_OFFERED,
                 "nothing can be persistent: the server was started without --data-dir");
  }
  return name.empty() ? Invalid("a persistent object needs a name") : absl::OkStatus();
}

template <typename Source>
std::shared_ptr<Store::Entry> Store::NewEntry(const Source& source) {
  const Id id = ++last_id_;
  const auto on_lost = [this, id] {
    Garbage garbage;
    const std::lock_guard lock(mutex_);
    Remove(id, garbage);
  };
  return std::make_shared<Entry>(
      Entry{id, Format(kObject, id), "", Residence::Create(source, options_.reclaimer, on_lost)});
}

absl::Status Store::Publish(std::span<Object> objects, const std::string& session,
                            const std::shared_ptr<Allowance>& quota, const StillWanted& wanted) {
  for (const Object& object : objects) SPARSED_RETURN_IF_ERROR(CheckName(object.name));
  return Add(objects, session, quota, nullptr, wanted);
}

absl::Status Store::PublishPersistent(Object& object, const std::shared_ptr<Allowance>& quota,
                                      Stream& stream, const StillWanted& wanted) {
  SPARSED_RETURN_IF_ERROR(CheckName(object.name));
  SPARSED_RETURN_IF_ERROR(CheckMayPersist(object.name));
  SPARSED_ASSIGN_OR_RETURN(const auto staged,
                           options_.data_dir->Stage({space(), object.name}, object.value, stream));
  return Add({&object, 1}, "", quota, staged, wanted);
}

absl::Status Store::Add(std::span<Object> objects, const std::string& session,
                        const std::shared_ptr<Allowance>& quota,
                        const std::shared_ptr<ObjectFile>& staged, const StillWanted& wanted) {
  Entries entries;
  std::vector<Residence::Use> uses;
  int64_t more_bytes = 0;
  for (const Object& object : objects) {
    Entry& entry = *entries.emplace_back(NewEntry(object.value));
    uses.push_back(entry.home->TryUse());
    entry.file = staged;
    entry.home->SetFile(staged);
    entry.home->SetPinned(object.pinned);
    more_bytes += entry.home->blueprint().counted_bytes();
  }

  Garbage garbage;
  Entries displaced;
  std::unique_lock naming(naming_, std::defer_lock);
  if (!std::ranges::all_of(objects, &std::string::empty, &Object::name)) naming.lock();
  SPARSED_RETURN_IF_ERROR(Check(wanted));
  std::unique_lock lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const Id owner, Owner(session));
  for (const Object& object : objects) {
    const std::shared_ptr<Entry> old = Named(object.name);
    if (old == nullptr || std::ranges::count(displaced, old) > 0) continue;
    displaced.push_back(old);
    more_bytes -= old->home->blueprint().counted_bytes();
  }
  SPARSED_RETURN_IF_ERROR(CheckRoom(std::ssize(objects) - std::ssize(displaced)));
  SPARSED_ASSIGN_OR_RETURN(const Charge until_placed,
                           Charge::Take(quota, std::max<int64_t>(more_bytes, 0)));
  SPARSED_RETURN_IF_ERROR(ChangeFiles(staged.get(), displaced, lock));
  for (size_t i = 0; i < objects.size(); ++i) {
    Place(entries[i], objects[i].name, owner, garbage);
    objects[i] = entries[i]->Snapshot();
  }
  return absl::OkStatus();
}

void Store::Restore(const std::shared_ptr<ObjectFile>& file) {
  const std::shared_ptr<Entry> entry = NewEntry(file);
  entry->file = file;
  entry->version = file->header().version;
  Garbage garbage;
  const std::lock_guard lock(mutex_);
  Place(entry, file->header().name, Leases::kNoOwner, garbage);
}

absl::Status Store::ChangeFiles(ObjectFile* staged, const Entries& leaving,
                                std::unique_lock<std::mutex>& lock) {
  const auto unlocked = [&](const auto& change) {
    lock.unlock();
    absl::Status status = change();
    lock.lock();
    return status;
  };
  std::shared_ptr<Entry> replaced;
  if (staged != nullptr) {
    replaced = Named(staged->header().name);
    ObjectFile* const old = replaced != nullptr ? replaced->file.get() : nullptr;
    SPARSED_RETURN_IF_ERROR(unlocked([&] { return staged->Commit(old); }));
  }
  for (const std::shared_ptr<Entry>& entry : leaving) {
    if (entry->file == nullptr || entry == replaced) continue;
    const absl::Status removed = unlocked([&] { return entry->file->Remove(); });
    // A renamed object's old file is void only for as long as the new one is there to say so.
    if (staged != nullptr && !removed.ok()) ExitToRecover(removed);
    SPARSED_RETURN_IF_ERROR(removed);
    entry->file = nullptr;
  }
  return absl::OkStatus();
}

absl::StatusOr<Object> Store::Find(const v1::ObjectRef& ref) {
  const std::lock_guard lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const auto entry, Resolve(ref));
  return entry->Snapshot();
}

std::vector<absl::StatusOr<std::shared_ptr<Residence>>> Store::FindAll(
    std::span<const v1::ObjectRef> refs) {
  std::vector<absl::StatusOr<std::shared_ptr<Residence>>> found;
  found.reserve(refs.size());
  const std::lock_guard lock(mutex_);
  for (const v1::ObjectRef& ref : refs) {
    const absl::StatusOr<std::shared_ptr<Entry>> entry = Resolve(ref);
    entry.ok() ? found.emplace_back((*entry)->home) : found.emplace_back(entry.status());
  }
  return found;
}

absl::StatusOr<Store::Page> Store::List(const std::string& token, size_t size) {
  const Id first = NumberIn(token);
  if (!token.empty() && token != Format(kPage, first)) {
    return Invalid("the page token {} is not from this server", Quoted(token));
  }
  Page page;
  const std::lock_guard lock(mutex_);
  auto next = objects_.lower_bound(first);
  for (; next != objects_.end() && page.objects.size() < size; ++next) {
    page.objects.push_back(next->second->Snapshot());
  }
  if (next != objects_.end()) page.next_token = Format(kPage, next->first);
  return page;
}

absl::StatusOr<Object> Store::Update(const v1::ObjectRef& ref, const Change& change, Stream& stream,
                                     const StillWanted& wanted) {
  SPARSED_RETURN_IF_ERROR(CheckName(change.name.value_or("")));
  if (change.version.value_or("").size() > kLongestVersion) {
    return Invalid("a version has at most {} bytes", kLongestVersion);
  }
  // Each turn that is lost is one that another call has won.
  while (true) {
    SPARSED_ASSIGN_OR_RETURN(std::optional<Object> object, TryUpdate(ref, change, stream, wanted));
    if (object) return *std::move(object);
  }
}

absl::StatusOr<std::optional<Object>> Store::TryUpdate(const v1::ObjectRef& ref,
                                                       const Change& change, Stream& stream,
                                                       const StillWanted& wanted) {
  Garbage garbage;
  Entries leaving;
  Residence::Use use;
  Entry before;
  std::shared_ptr<ObjectFile> staged;
  std::unique_lock naming(naming_);
  SPARSED_RETURN_IF_ERROR(Check(wanted));
  std::unique_lock lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const Id owner, Owner(change.session));
  SPARSED_ASSIGN_OR_RETURN(const auto entry, Resolve(ref));
  before = *entry;
  const std::string name = change.name.value_or(before.name);
  const std::string version = change.version.value_or(before.version);
  const bool renames = name != before.name;
  const bool persist = change.persist.value_or(before.file != nullptr && !name.empty());
  if (persist) SPARSED_RETURN_IF_ERROR(CheckMayPersist(name));
  const bool changes_file =
      persist != (before.file != nullptr) || (persist && (renames || version != before.version));

  if (changes_file || change.pin.value_or(false)) {
    lock.unlock();
    naming.unlock();
    SPARSED_ASSIGN_OR_RETURN(use, before.home->FetchSoon(stream));
    if (changes_file && persist) {
      StoredHeader header{.space = space(), .name = name, .version = version};
      if (before.file != nullptr) header.replaces = before.file->header().id;
      SPARSED_ASSIGN_OR_RETURN(staged, options_.data_dir->Stage(header, use.value(), stream));
    }
    naming.lock();
    SPARSED_RETURN_IF_ERROR(Check(wanted));
    lock.lock();
    if (!objects_.contains(before.id) || entry->name != before.name || entry->file != before.file ||
        entry->version != before.version) {
      return std::nullopt;
    }
  }
  if (const std::shared_ptr<Entry> old = Named(name); old && renames) leaving.push_back(old);
  if (changes_file) leaving.push_back(entry);
  SPARSED_RETURN_IF_ERROR(ChangeFiles(staged.get(), leaving, lock));
  if (changes_file) before.home->SetFile(entry->file = staged);
  if (change.pin) before.home->SetPinned(*change.pin);
  entry->version = version;
  if (renames) Place(entry, name, owner, garbage);
  return entry->Snapshot();
}

absl::Status Store::Delete(const v1::ObjectRef& ref, bool unless_named, const StillWanted& wanted) {
  Garbage garbage;
  const std::lock_guard naming(naming_);
  std::unique_lock lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const auto entry, Resolve(ref));
  if (unless_named && !entry->name.empty()) return absl::OkStatus();
  if (!entry->name.empty()) SPARSED_RETURN_IF_ERROR(Check(wanted));
  garbage = {entry, entry->file};
  SPARSED_RETURN_IF_ERROR(ChangeFiles(nullptr, {entry}, lock));
  Remove(entry->id, garbage);
  return absl::OkStatus();
}

Store::Counts Store::counts() const {
  const std::lock_guard lock(mutex_);
  return {std::ssize(objects_), std::ssize(sessions_), transfers_};
}

absl::StatusOr<std::shared_ptr<Store::Entry>> Store::Resolve(const v1::ObjectRef& ref) {
  if (ref.has_name()) {
    if (std::shared_ptr<Entry> entry = Named(ref.name())) return entry;
    return Error(v1::ERROR_REASON_OBJECT_NOT_FOUND, "no object is named {}", Quoted(ref.name()));
  }
  if (!ref.has_handle()) return Invalid("neither a handle nor a name is given");
  const Id id = NumberIn(ref.handle());
  const auto found = objects_.find(id);
  if (found == objects_.end() || found->second->handle != ref.handle()) {
    return Error(v1::ERROR_REASON_OBJECT_NOT_FOUND, "no object has the handle {}: {}",
                 Quoted(ref.handle()),
                 ref.handle() == Format(kObject, id)
                     ? "it was deleted or has expired"
                     : "it is not from this server since its last start, or from this namespace");
  }
  leases_.Renew(id, options_.now());
  return found->second;
}

std::shared_ptr<Store::Entry> Store::Named(const std::string& name) const {
  const auto found = names_.find(name);
  return found != names_.end() ? objects_.at(found->second) : nullptr;
}

absl::Status Store::CheckRoom(int64_t more) const {
  if (more <= 0 ||
      std::ssize(objects_) + std::ssize(resources_) - transfers_ + more <= limits_.objects) {
    return absl::OkStatus();
  }
  return Error(v1::ERROR_REASON_LIMIT_REACHED,
               "a namespace holds at most {} objects (--max-objects)", limits_.objects);
}

// An object whose lease ran out while its file was being committed comes back here.
void Store::Place(const std::shared_ptr<Entry>& entry, const std::string& name, Id owner,
                  Garbage& garbage) {
  if (objects_.emplace(entry->id, entry).second) {
    entry->home->CountIn(usage_);
  } else {
    names_.erase(entry->name);
    leases_.Remove(entry->id);
  }
  entry->name = name;
  if (name.empty()) return Lease(entry->id, owner);
  if (const std::shared_ptr<Entry> displaced = Named(name)) Remove(displaced->id, garbage);
  names_.emplace(name, entry->id);
}

void Store::Remove(Id id, Garbage& garbage) {
  for (const Id owned : leases_.Remove(id)) Remove(owned, garbage);
  sessions_.erase(id);
  if (auto object = objects_.extract(id)) {
    names_.erase(object.mapped()->name);
    garbage.push_back(std::move(object.mapped()));
  } else if (auto resource = resources_.extract(id)) {
    transfers_ -= resource.mapped().kind->is_transfer;
    garbage.push_back(std::move(resource.mapped().held));
  }
}

}  // namespace sparsed
