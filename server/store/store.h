// The objects of a server, their names, and the sessions that own the unnamed ones.
#pragma once

#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <unordered_map>
#include <vector>

#include "server/store/leases.h"
#include "server/store/limits.h"
#include "server/store/value.h"
#include "sparsed/v1/data.pb.h"
#include "sparsed/v1/errors.pb.h"

namespace sparsed {

// Holding one pins its memory, whatever happens in the store.
struct Object {
  std::string handle;
  std::string name;
  Value value;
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

// Thread-safe. A call changes everything that it should or nothing. An empty `session` means none.
class Store {
 public:
  explicit Store(const Limits& limits, std::function<Clock::time_point()> now = Clock::now);

  const Limits& limits() const { return limits_; }

  // What Publish will ask of a name and a session, for a caller that has work to do first.
  absl::Status CheckName(const std::string& name) const;
  absl::Status CheckSession(const std::string& session);

  // Gives each object a handle, and binds the names of those that have one.
  absl::Status Publish(std::span<Object> objects, const std::string& session);

  absl::StatusOr<Object> Find(const v1::ObjectRef& ref);
  // Looks them all up at one instant.
  std::vector<absl::StatusOr<Object>> FindAll(std::span<const v1::ObjectRef> refs);

  struct Page {
    std::vector<Object> objects;
    std::string next_token;
  };
  absl::StatusOr<Page> List(const std::string& token, size_t size);

  // An empty name unbinds the object's name and hands the object to `session`.
  absl::StatusOr<Object> Rename(const v1::ObjectRef& ref, const std::string& name,
                                const std::string& session);
  absl::Status Delete(const v1::ObjectRef& ref, bool unless_named = false);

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
  };
  Counts counts() const;

 private:
  using Id = Leases::Id;
  // What a call removed. It is declared before the lock, so that it is freed outside it.
  using Garbage = std::vector<std::shared_ptr<void>>;

  struct Resource {
    const ResourceKind* kind;
    std::shared_ptr<void> held;
  };

  std::string Format(const char* prefix, Id id) const;
  // Zero, which is no id, unless `text` came from Format.
  Id Parse(const char* prefix, const std::string& text) const;

  absl::StatusOr<std::string> HoldResource(const ResourceKind& kind, std::shared_ptr<void> held,
                                           const std::string& session);
  absl::StatusOr<std::shared_ptr<void>> FindResource(const ResourceKind& kind,
                                                     const std::string& text, bool release);

  // These need the lock.
  absl::StatusOr<Id> Resolve(const v1::ObjectRef& ref);
  absl::StatusOr<Id> Owner(const std::string& session);
  absl::Status CheckRoom(int64_t more) const;
  void Lease(Id id, Id owner);
  void Bind(Id id, const std::string& name, Garbage& garbage);
  void Remove(Id id, Garbage& garbage);

  const Limits limits_;
  const std::function<Clock::time_point()> now_;
  const std::string token_;  // Tells this start of this server from all others.

  mutable std::mutex mutex_;
  Id last_id_ = 0;
  std::map<Id, std::shared_ptr<Object>> objects_;
  std::unordered_map<std::string, Id> names_;
  std::unordered_map<Id, Resource> resources_;
  std::unordered_set<Id> sessions_;
  int64_t transfers_ = 0;  // Among the resources.
  Leases leases_;
};

// Hexadecimal digits, 16 for each word, that nobody can guess.
std::string RandomToken(int words);

}  // namespace sparsed
