// A limit of the whole server, which no one namespace can use up.
#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <optional>

#include "server/run/caller.h"

namespace sparsed {

// A namespace with rivals that holds some already gets more only if as much stays free as it then
// holds. Thread-safe.
class FairLimit {
 public:
  // Gives its amount back when it goes, which may be after the FairLimit.
  using Hold = std::shared_ptr<void>;

  explicit FairLimit(int64_t limit) : limit_(limit) {}

  bool HasRoom(const Caller& caller, int64_t amount) const;
  std::optional<Hold> TryTake(const Caller& caller, int64_t amount);
  // With or without room.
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
