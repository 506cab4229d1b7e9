// What is built on first use and then kept beside an object: a plan, a transpose.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <set>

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
  template <typename>
  friend class Cached;

  using Erased = std::shared_ptr<const void>;
  struct Slot {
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

// Thread-safe. Copies share what they keep.
template <typename T>
class Cached {
 public:
  using Pointer = std::shared_ptr<const T>;

  // `build` waits for its stream, so that any stream may use what it made.
  absl::StatusOr<Pointer> Get(CacheClaims& claims,
                              absl::FunctionRef<absl::StatusOr<Pointer>()> build) const {
    SPARSED_ASSIGN_OR_RETURN(const auto value, claims.Claim(slot_, build));
    return std::static_pointer_cast<const T>(value);
  }

  // Null if it has not been built.
  Pointer Peek() const {
    const std::lock_guard lock(slot_->mutex);
    return std::static_pointer_cast<const T>(slot_->value);
  }

 private:
  std::shared_ptr<CacheClaims::Slot> slot_ = std::make_shared<CacheClaims::Slot>();
};

// A Cached for each of a few keys. T has bytes(). Thread-safe.
template <typename Key, typename T>
class CachedBy {
 public:
  Cached<T> operator[](const Key& key) const {
    const std::lock_guard lock(mutex_);
    return all_[key];
  }

  int64_t bytes() const {
    const std::lock_guard lock(mutex_);
    int64_t bytes = 0;
    for (const auto& [key, cached] : all_) {
      if (const auto built = cached.Peek()) bytes += built->bytes();
    }
    return bytes;
  }

 private:
  mutable std::mutex mutex_;
  mutable std::map<Key, Cached<T>> all_;
};

}  // namespace sparsed
