// The store's objects and names. store_changes.cc has the calls that change them, and
// store_leases.cc the sessions and resources.
#include "server/objects/store.h"

#include <algorithm>
#include <charconv>

#include "proto/cpp/errors.h"
#include "server/memory/reclaimer.h"
#include "server/persist/data_dir.h"
#include "server/persist/random_token.h"

namespace sparsed {
namespace {

constexpr char kObject[] = "obj";
constexpr char kPage[] = "page";

}  // namespace

Contention* Store::contention() const {
  return options_.reclaimer != nullptr ? &options_.reclaimer->contention() : nullptr;
}

Store::Store(const Limits& limits, StoreOptions options)
    : limits_(limits), options_(std::move(options)), start_id_(RandomToken(1)) {}

std::string Store::Format(const char* prefix, Id id) const {
  return fmt::format("{}:{}-{}", prefix, start_id_, id);
}

Store::Id Store::NumberIn(const std::string& text) {
  Id id = 0;
  std::from_chars(text.data() + (text.rfind('-') + 1), text.data() + text.size(), id);
  return id;
}

Object Store::Entry::Snapshot() const {
  ObjectStorage::State state = storage->Peek();
  return {handle,  name,    std::move(state.value), file != nullptr, state.pinned, state.location,
          storage, revision};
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

std::shared_ptr<Store::Entry> Store::NewEntry(
    const std::variant<Value, std::shared_ptr<ObjectFile>>& source) {
  const Id id = ++last_id_;
  const auto on_lost = [this, id] {
    Garbage garbage;
    const std::lock_guard lock(mutex_);
    Remove(id, RemovalCause::kDamaged, garbage);
  };
  const auto create = [&](const auto& from) {
    return ObjectStorage::Create(from, options_.reclaimer, on_lost);
  };
  return std::make_shared<Entry>(Entry{id, Format(kObject, id), "", std::visit(create, source)});
}

void Store::Restore(const std::shared_ptr<ObjectFile>& file) {
  const std::shared_ptr<Entry> entry = NewEntry(file);
  entry->file = file;
  entry->revision = file->header().revision;
  Garbage garbage;
  const std::lock_guard lock(mutex_);
  last_sequence_ = std::max(last_sequence_, entry->revision.sequence);
  Place(entry, file->header().name, Leases::kNoOwner, garbage);
}

absl::StatusOr<Object> Store::Find(const v1::ObjectRef& ref) {
  const std::lock_guard lock(mutex_);
  SPARSED_ASSIGN_OR_RETURN(const auto entry, Resolve(ref));
  return entry->Snapshot();
}

std::vector<absl::StatusOr<std::shared_ptr<ObjectStorage>>> Store::FindAll(
    std::span<const v1::ObjectRef> refs) {
  std::vector<absl::StatusOr<std::shared_ptr<ObjectStorage>>> found;
  found.reserve(refs.size());
  const std::lock_guard lock(mutex_);
  for (const v1::ObjectRef& ref : refs) {
    const absl::StatusOr<std::shared_ptr<Entry>> entry = Resolve(ref);
    entry.ok() ? found.emplace_back((*entry)->storage) : found.emplace_back(entry.status());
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

Store::Counts Store::counts() const {
  const std::lock_guard lock(mutex_);
  return {std::ssize(objects_), std::ssize(sessions_), transfers_};
}

int64_t Store::CountTransientNames() const {
  const std::lock_guard lock(mutex_);
  return std::ranges::count_if(objects_, [](const auto& object) {
    return !object.second->name.empty() && object.second->file == nullptr;
  });
}

int64_t Store::last_sequence() const {
  const std::lock_guard lock(mutex_);
  return last_sequence_;
}

absl::StatusOr<std::shared_ptr<Store::Entry>> Store::Resolve(const v1::ObjectRef& ref) {
  if (ref.has_name()) {
    if (std::shared_ptr<Entry> entry = Named(ref.name())) return entry;
    return Error(v1::ERROR_REASON_OBJECT_NOT_FOUND, "no object is named {}", Quoted(ref.name()));
  }
  if (!ref.has_handle()) return Invalid("neither a handle nor a name is given");
  if (std::shared_ptr<Entry> entry = WithHandle(ref.handle())) {
    leases_.Renew(entry->id, options_.now());
    return entry;
  }
  const Id id = NumberIn(ref.handle());
  return Error(v1::ERROR_REASON_OBJECT_NOT_FOUND, "no object has the handle {}: {}",
               Quoted(ref.handle()),
               ref.handle() == Format(kObject, id)
                   ? removals_.Explain(id)
                   : "the server has restarted since it was made, or it is not from this server or "
                     "namespace");
}

std::shared_ptr<Store::Entry> Store::WithHandle(const std::string& handle) const {
  const auto found = objects_.find(NumberIn(handle));
  return found != objects_.end() && found->second->handle == handle ? found->second : nullptr;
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

// This also restores an object whose lease ran out while its file was being committed.
void Store::Place(const std::shared_ptr<Entry>& entry, const std::string& name, Id owner,
                  Garbage& garbage) {
  if (objects_.emplace(entry->id, entry).second) {
    entry->storage->CountIn(usage_);
  } else {
    names_.erase(entry->name);
    leases_.Remove(entry->id);
  }
  entry->name = name;
  if (name.empty()) return Lease(entry->id, owner);
  if (const std::shared_ptr<Entry> displaced = Named(name)) {
    Remove(displaced->id, RemovalCause::kRebound, garbage);
  }
  names_.emplace(name, entry->id);
}

void Store::Remove(Id id, RemovalCause cause, Garbage& garbage) {
  for (const Id owned : leases_.Remove(id)) Remove(owned, cause, garbage);
  sessions_.erase(id);
  if (auto object = objects_.extract(id)) {
    names_.erase(object.mapped()->name);
    removals_.Add(id, cause, object.mapped()->name);
    garbage.push_back(std::move(object.mapped()));
  } else if (auto resource = resources_.extract(id)) {
    transfers_ -= resource.mapped().kind->is_transfer;
    garbage.push_back(std::move(resource.mapped().held));
  }
}

}  // namespace sparsed
