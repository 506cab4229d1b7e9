// The objects of one namespace, their names, and the sessions that own the unnamed ones.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <unordered_map>
#include <variant>
#include <vector>

#include "server/memory/object_storage.h"
#include "server/memory/oom_policy.h"
#include "server/memory/quota.h"
#include "server/objects/leases.h"
#include "server/objects/limits.h"
#include "server/objects/removal_log.h"
#include "server/persist/revision.h"
#include "sparsed/v1/data.pb.h"
#include "sparsed/v1/errors.pb.h"

namespace sparsed {

class DataDir;
class Group;

inline constexpr char kDefaultNamespace[] = "default";

// An object as it was at one instant. Holding one keeps its arrays, whatever happens in the store.
struct Object {
  std::string handle;
  std::string name;
  Value value;  // If it was on the device. Otherwise fetch it from its `storage`.
  bool persistent = false;
  bool pinned = false;
  v1::Location location = v1::LOCATION_DEVICE;
  std::shared_ptr<ObjectStorage> storage;
  Revision revision;
  // Only for Store::Publish, as in sparsed.v1.Output.
  std::optional<bool> persist;
};

// Something other than an object that a client refers to by id. A class of them declares its
// `static constexpr ResourceKind kKind`.
struct ResourceKind {
  const char* prefix;
  const char* noun;
  v1::ErrorReason not_found;
  // A transfer goes once it has not been looked up for Limits::stall_seconds, and is no object.
  bool is_transfer = false;
};

// Fails once the caller has given up. A change must not take effect after that, or it could undo
// the caller's next one. Null never fails.
using StillWanted = std::function<absl::Status()>;

struct PublishOptions {
  std::shared_ptr<MemoryAccount> quota;
  // Copies objects to the disk, so a store with a data directory needs it.
  Stream* stream = nullptr;
  const v1::WriteOrder* order = nullptr;
  StillWanted wanted;
};

struct StoreOptions {
  std::string space = kDefaultNamespace;
  std::shared_ptr<Reclaimer> reclaimer;  // Without one, nothing spills.
  DataDir* data_dir = nullptr;           // Without one, nothing persists. It outlives the store.
  std::function<Clock::time_point()> now = Clock::now;
  Group* group = nullptr;  // Without one, nothing is sharded. It outlives the store.
};

// Thread-safe. A call changes everything that it should or nothing. An empty `session` means none,
// and a null `quota` no bound. With a data directory, a call that can change a name may block.
class Store {
 public:
  explicit Store(const Limits& limits, StoreOptions options = {});

  const Limits& limits() const { return limits_; }
  const std::string& space() const { return options_.space; }
  // Null without a reclaimer.
  Contention* contention() const;
  Group* group() const { return options_.group; }
  bool has_data_dir() const { return options_.data_dir != nullptr; }
  // Tells this store, in this start of this server, from all others.
  const std::string& start_id() const { return start_id_; }
  // For the quotas of the namespace's tokens.
  const Usage& usage() const { return usage_; }

  // The checks of Publish, so that a caller can refuse a request before doing its work.
  absl::Status CheckName(const std::string& name) const;
  absl::Status CheckMayPersist(const std::string& name) const;
  absl::Status CheckSession(const std::string& session);

  // Reads each object's `name`, `value`, `pinned` and `persist`, and fills in the rest. No two have
  // the same name. If a newer ordered write has taken a name meanwhile, that object is published
  // unnamed.
  absl::Status Publish(std::span<Object> objects, const std::string& session,
                       const PublishOptions& options = {});
  // Adds a persistent object that an earlier start has stored, whatever the limits are now.
  void Restore(const std::shared_ptr<ObjectFile>& file);

  absl::StatusOr<Object> Find(const v1::ObjectRef& ref);
  // Looks them all up at one instant.
  std::vector<absl::StatusOr<std::shared_ptr<ObjectStorage>>> FindAll(
      std::span<const v1::ObjectRef> refs);

  struct Page {
    std::vector<Object> objects;
    std::string next_token;
  };
  absl::StatusOr<Page> List(const std::string& token, size_t size);

  // As sparsed.v1.UpdateObjectRequest describes.
  struct Change {
    std::optional<std::string> name;
    std::string session;
    std::optional<bool> persist;
    std::optional<bool> pin;
    std::optional<std::string> version;
    int64_t sequence = 0;
    const v1::WriteOrder* order = nullptr;
  };
  absl::StatusOr<Object> Update(const v1::ObjectRef& ref, Change change, Stream& stream,
                                const StillWanted& wanted = nullptr);
  absl::Status Delete(const v1::ObjectRef& ref, bool unless_named = false,
                      const StillWanted& wanted = nullptr);
  // As sparsed.v1.DeleteObjectRequest.sequence describes.
  absl::Status DeleteOlder(const std::string& name, const Revision& revision,
                           const StillWanted& wanted = nullptr);
  // Deletes the object if it exists and has no name. Never waits for the disk.
  void Drop(const std::string& handle);

  // The id of a session or a resource cannot be guessed: it is all that proves whose it is.
  absl::StatusOr<std::string> OpenSession(Clock::duration term);
  absl::Status KeepAlive(const std::string& session);
  absl::Status CloseSession(const std::string& session);

  // Keeps a resource as an unnamed object would be kept.
  template <typename T>
  absl::StatusOr<std::string> Hold(std::shared_ptr<T> resource, const std::string& session) {
    return HoldResource(T::kKind, std::move(resource), session);
  }
  template <typename T>
  absl::StatusOr<std::shared_ptr<T>> Lookup(const std::string& id) {
    SPARSED_ASSIGN_OR_RETURN(const auto resource, FindResource(T::kKind, id, false));
    return std::static_pointer_cast<T>(resource);
  }
  template <typename T>
  absl::StatusOr<std::shared_ptr<T>> Release(const std::string& id) {
    SPARSED_ASSIGN_OR_RETURN(const auto resource, FindResource(T::kKind, id, true));
    return std::static_pointer_cast<T>(resource);
  }

  // Frees whatever has outlived its lease. Returns how many leases ran out.
  size_t Expire();

  struct Counts {
    int64_t objects;
    int64_t sessions;
    int64_t transfers;
  };
  Counts counts() const;
  // The named objects that are not persistent. Looks at each name.
  int64_t CountTransientNames() const;
  int64_t last_sequence() const;

 private:
  using Id = Leases::Id;
  // What a call removed. It is declared before the locks, so that it is freed outside them.
  using Garbage = std::vector<std::shared_ptr<void>>;

  // What an object's file records beside its value. A change to it needs a new file.
  struct Naming {
    std::string name;
    Revision revision;
    bool persistent = false;

    bool operator==(const Naming&) const = default;
  };

  struct Entry {
    Id id = 0;
    std::string handle;
    std::string name;
    std::shared_ptr<ObjectStorage> storage;
    std::shared_ptr<ObjectFile> file;  // If it is persistent.
    Revision revision;

    Naming naming() const { return {name, revision, file != nullptr}; }
    Object Snapshot() const;
  };
  using Entries = std::vector<std::shared_ptr<Entry>>;
  using Files = std::vector<std::shared_ptr<ObjectFile>>;

  struct Resource {
    const ResourceKind* kind;
    std::string text;
    std::shared_ptr<void> held;
  };

  std::string Format(const char* prefix, Id id) const;
  // The number that ends `text`, or zero, which is no id.
  static Id NumberIn(const std::string& text);

  std::shared_ptr<Entry> NewEntry(const std::variant<Value, std::shared_ptr<ObjectFile>>& source);
  // One that is newer than all that this store and the order's sender have seen.
  absl::StatusOr<Revision> NextRevision(const v1::WriteOrder& order);
  absl::StatusOr<std::shared_ptr<ObjectFile>> Stage(const Naming& naming, const Value& value,
                                                    Stream& stream) const;
  // Publishes the entries, if each that is to be persistent has its file in `staged`. Otherwise
  // stages those that lack one, and returns false.
  absl::StatusOr<bool> TryPublish(std::span<Object> objects, const Entries& entries, Files& staged,
                                  const Revision& revision, const std::string& session,
                                  const PublishOptions& options);
  // Empty if another call has changed the object while this one waited for the device or the disk.
  absl::StatusOr<std::optional<Object>> TryUpdate(const v1::ObjectRef& ref, const Change& change,
                                                  Stream& stream, const StillWanted& wanted);
  // Commits the staged files, and removes those of the entries that are `leaving`, at one instant.
  // Needs `naming_`, and lets go of `lock` meanwhile.
  absl::Status ChangeFiles(const Files& staged, const Entries& leaving,
                           std::unique_lock<std::mutex>& lock) const;

  absl::StatusOr<std::string> HoldResource(const ResourceKind& kind, std::shared_ptr<void> held,
                                           const std::string& session);
  absl::StatusOr<std::shared_ptr<void>> FindResource(const ResourceKind& kind,
                                                     const std::string& text, bool release);

  // These need the lock.
  absl::StatusOr<std::shared_ptr<Entry>> Resolve(const v1::ObjectRef& ref);
  std::shared_ptr<Entry> Named(const std::string& name) const;
  std::shared_ptr<Entry> WithHandle(const std::string& handle) const;
  bool IsPersistent(const std::string& name) const;
  // Whether an ordered write comes after a newer write or deletion of its name.
  bool IsSuperseded(const std::string& name, const Revision& revision) const;
  // The naming that a call would give its object, if it took effect now.
  Naming NamingOf(const Object& object, const Revision& revision) const;
  Naming NamingAfter(const Entry& entry, const Change& change) const;
  absl::StatusOr<Id> Owner(const std::string& session);
  absl::Status CheckRoom(int64_t more) const;
  void Lease(Id id, Id owner);
  // Puts it in the store under this name, or else under a lease.
  void Place(const std::shared_ptr<Entry>& entry, const std::string& name, Id owner,
             Garbage& garbage);
  // Also removes what `id` owns. `cause` is recorded for each object.
  void Remove(Id id, RemovalCause cause, Garbage& garbage);

  const Limits limits_;
  const StoreOptions options_;
  const std::string start_id_;
  const Usage usage_ = std::make_shared<std::atomic<int64_t>>();
  std::atomic<Id> last_id_ = 0;

  // Held, before `mutex_`, by whoever changes a name, so that the files change in the same order as
  // the names. Readers so never wait for the disk.
  std::mutex naming_;
  mutable std::mutex mutex_;
  std::map<Id, std::shared_ptr<Entry>> objects_;
  std::unordered_map<std::string, Id> names_;
  std::unordered_map<Id, Resource> resources_;
  std::unordered_map<Id, std::string> sessions_;
  int64_t transfers_ = 0;  // Among the resources.
  Leases leases_;
  RemovalLog removals_;
  Tombstones tombstones_;
  int64_t last_sequence_ = 0;
};

}  // namespace sparsed
