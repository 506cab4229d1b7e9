// What is built on first use and then kept beside an object: a plan, a transpose.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>
#include <typeindex>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/core/status.h"

namespace sparsed {

// The cached things that one request uses. They stay while it runs, and for good once any request
// that used them succeeds. So a failed request leaves the server's memory as it was.
class CacheClaims {
 public:
  CacheClaims() = default;
  CacheClaims(const CacheClaims&) = delete;
  // The request's work on the device has ended.
  ~CacheClaims();

  // The request has succeeded.
  void Confirm();

 private:
  friend class AnalysisCache;

  using Erased = std::shared_ptr<const void>;
  struct Slot {
    Erased Read() {
      const std::lock_guard lock(mutex);
      return value;
    }

    std::mutex building;
    std::mutex mutex;  // Guards the rest, and is never held for long.
    Erased value;
    int claims = 0;
    bool confirmed = false;
  };

  absl::StatusOr<Erased> Claim(const std::shared_ptr<Slot>& slot,
                               absl::FunctionRef<absl::StatusOr<Erased>()> build);

  std::set<std::weak_ptr<Slot>, std::owner_less<>> slots_;
  size_t prune_at_ = 64;
};

// The analyses of one pattern or matrix. An analysis is any type with `int64_t bytes() const`, the
// device memory that it holds. Its key is that type and a `variant`, such as a block size, so a new
// kind needs no change here. Thread-safe.
class AnalysisCache {
 public:
  // Under memory pressure, the owner is replaced by one that has only the permanent analyses.
  enum Retention { kEvictable, kPermanent };

  // Builds it on first use. `build` waits for its stream, so that any stream may use what it made.
  template <typename T>
  absl::StatusOr<std::shared_ptr<const T>> Get(
      int64_t variant, CacheClaims& claims,
      absl::FunctionRef<absl::StatusOr<std::shared_ptr<const T>>()> build,
      Retention retention = kEvictable) const {
    const auto bytes_of = [](const void* value) { return static_cast<const T*>(value)->bytes(); };
    SPARSED_ASSIGN_OR_RETURN(
        const auto value, claims.Claim(SlotFor({typeid(T), variant}, retention, bytes_of), build));
    return std::static_pointer_cast<const T>(value);
  }

  // Null if it has not been built.
  template <typename T>
  std::shared_ptr<const T> Peek(int64_t variant = 0) const {
    return std::static_pointer_cast<const T>(Peek({typeid(T), variant}));
  }

  int64_t bytes(Retention retention) const;
  // Takes over the permanent analyses of `other`, which goes on sharing them.
  void SharePermanent(const AnalysisCache& other);

 private:
  using Key = std::pair<std::type_index, int64_t>;
  using BytesOf = int64_t (*)(const void*);
  struct Entry {
    std::shared_ptr<CacheClaims::Slot> slot;
    Retention retention;
    BytesOf bytes_of;
  };

  std::shared_ptr<CacheClaims::Slot> SlotFor(const Key& key, Retention retention,
                                             BytesOf bytes_of) const;
  CacheClaims::Erased Peek(const Key& key) const;

  mutable std::mutex mutex_;
  mutable std::map<Key, Entry> entries_;
};

// For a `build` whose analysis comes by value.
template <typename T>
absl::StatusOr<std::shared_ptr<const T>> Shared(absl::StatusOr<T> built) {
  if (!built.ok()) return built.status();
  return std::make_shared<T>(*std::move(built));
}

}  // namespace sparsed
