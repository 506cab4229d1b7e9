// Ends the calls of clients that do not read their replies, which would otherwise hold them for
// good.
#pragma once

#include <list>
#include <memory>
#include <mutex>

#include "server/objects/leases.h"

struct grpc_call;

namespace sparsed {

// Thread-safe.
class UnreadReplies {
 public:
  explicit UnreadReplies(Clock::duration timeout) : timeout_(timeout) {}

  // `reply` lives until the call has sent it. The call is not done yet.
  void Add(grpc_call* call, std::weak_ptr<void> reply);

  // Call it now and then, also while gRPC shuts down: that waits for the calls which this holds.
  void Sweep();

 private:
  struct Entry {
    std::shared_ptr<grpc_call> call;
    std::weak_ptr<void> reply;
    Clock::time_point end;
  };

  const Clock::duration timeout_;
  std::mutex mutex_;
  std::list<Entry> entries_;
};

}  // namespace sparsed
