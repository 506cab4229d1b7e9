// Makes a request with a request_id run at most once.
#pragma once

#include <deque>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <unordered_map>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "server/objects/leases.h"
#include "server/objects/limits.h"
#include "sparsed/v1/service.pb.h"

namespace sparsed {

using Reply = absl::StatusOr<v1::ExecuteResponse>;
// Called exactly once, on any thread, perhaps before the call that took it has returned.
using OnReply = std::function<void(Reply)>;
// Asks for an early reply. It may be called from any thread, also after the reply.
using Cancel = std::function<void()>;

// Thread-safe.
class IdempotencyCache {
 public:
  explicit IdempotencyCache(const Limits& limits,
                            std::function<Clock::time_point()> now = Clock::now)
      : limits_(limits), now_(std::move(now)) {}

  // Calls `start` unless the request's id is known. A request that `start` refuses has not run, and
  // its id is forgotten. The run is cancelled when its last caller cancels.
  Cancel Run(const v1::ExecuteRequest& request, OnReply on_reply,
             absl::FunctionRef<absl::StatusOr<Cancel>(OnReply)> start);

  // Forgets the ids that are past Limits::replay_seconds.
  void Expire();

 private:
  // A small reply takes a fraction of its message's memory once it is serialized.
  using Packed = absl::StatusOr<std::string>;

  struct Entry {
    size_t body_hash = 0;
    // While it runs.
    std::map<uint64_t, OnReply> callers;
    Cancel cancel;
    // Afterwards. The reply is null once it has had to make room.
    Clock::time_point ended;
    std::shared_ptr<const Packed> reply;
    int64_t reply_bytes = 0;
  };

  static Packed Pack(const Reply& reply);
  static Reply Unpack(const Packed& packed);

  void End(const std::string& id, Reply reply, bool remember);
  void Leave(const std::string& id, uint64_t caller);
  // These need the lock.
  void DropOldestReply();
  void ForgetOldest();

  const Limits limits_;
  const std::function<Clock::time_point()> now_;
  std::mutex mutex_;
  std::unordered_map<std::string, Entry> entries_;
  std::deque<std::string> ended_;  // Oldest first.
  size_t without_reply_ = 0;       // How many of those, from the front, have lost their reply.
  int64_t id_bytes_ = 0;
  int64_t reply_bytes_ = 0;
  uint64_t last_caller_ = 0;
};

}  // namespace sparsed
