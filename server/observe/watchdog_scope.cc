#include "server/observe/watchdog_scope.h"

#include <atomic>
#include <mutex>
#include <set>

namespace sparsed {
namespace {

constexpr std::chrono::steady_clock::time_point kOff = std::chrono::steady_clock::time_point::max();

struct Board {
  std::mutex mutex;
  std::set<const std::atomic<std::chrono::steady_clock::time_point>*> starts;
};

// Never destroyed: gRPC's threads may end after main has.
Board& board = *new Board;

class Line {
 public:
  Line() {
    const std::lock_guard lock(board.mutex);
    board.starts.insert(&start_);
  }
  ~Line() {
    const std::lock_guard lock(board.mutex);
    board.starts.erase(&start_);
  }

  // Returns whether it was on.
  bool Switch(bool on) {
    return start_.exchange(on ? std::chrono::steady_clock::now() : kOff) != kOff;
  }

 private:
  std::atomic<std::chrono::steady_clock::time_point> start_ = kOff;
};

thread_local Line line;

}  // namespace

WatchdogScope::WatchdogScope(bool on) : was_on_(line.Switch(on)) {}

WatchdogScope::~WatchdogScope() { line.Switch(was_on_); }

std::chrono::steady_clock::duration WatchdogScope::Longest() {
  const std::chrono::steady_clock::time_point now = std::chrono::steady_clock::now();
  std::chrono::steady_clock::time_point oldest = now;
  const std::lock_guard lock(board.mutex);
  for (const auto* start : board.starts) oldest = std::min(oldest, start->load());
  return now - oldest;
}

}  // namespace sparsed
