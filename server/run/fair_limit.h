// A limit of the whole server, which no one namespace can use up.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "server/run/caller.h"

namespace sparsed {

// With several namespaces, one that already holds some of the limit is granted more only if
// `free_after >= held_after`. Thread-safe.
class FairLimit {
 public:
  // Gives its amount back when it is destroyed. It may outlive the FairLimit.
  using Hold = std::shared_ptr<void>;

  explicit FairLimit(int64_t limit) : limit_(limit) {}

  bool HasRoom(const Caller& caller, int64_t amount) const;
  std::optional<Hold> TryTake(const Caller& caller, int64_t amount);
  // Takes it even if that exceeds the limit.
  Hold Take(const Caller& caller, int64_t amount);

  int64_t used() const { return state_->used; }

 private:
  struct State {
    std::mutex mutex;
    std::atomic<int64_t> used = 0;
    std::map<const Store*, int64_t> used_by;
  };

  // These need the lock.
  bool Fits(const Caller& caller, int64_t amount) const;
  Hold Count(const Caller& caller, int64_t amount);

  const int64_t limit_;
  const std::shared_ptr<State> state_ = std::make_shared<State>();
};

}  // namespace sparsed
