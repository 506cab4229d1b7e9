#include "server/rpc/unread_replies.h"

#include <grpc/grpc.h>

namespace sparsed {

// The core's call is counted, and so can be cancelled from here. A ServerContext is not.
void UnreadReplies::Add(grpc_call* call, std::weak_ptr<void> reply) {
  grpc_call_ref(call);
  const std::lock_guard lock(mutex_);
  entries_.push_back({{call, grpc_call_unref}, std::move(reply), Clock::now() + timeout_});
}

void UnreadReplies::Sweep() {
  std::list<Entry> over;
  {
    const Clock::time_point now = Clock::now();
    const std::lock_guard lock(mutex_);
    for (auto next = entries_.begin(); next != entries_.end();) {
      const auto entry = next++;
      if (entry->reply.expired() || now >= entry->end) over.splice(over.end(), entries_, entry);
    }
  }
  for (const Entry& entry : over) {
    if (entry.reply.expired()) continue;
    grpc_call_cancel_with_status(entry.call.get(), GRPC_STATUS_DEADLINE_EXCEEDED,
                                 "the reply was not read in time (--max-stall-seconds)", nullptr);
  }
}

}  // namespace sparsed
