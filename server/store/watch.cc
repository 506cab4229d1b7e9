#include "server/store/watch.h"

#include <atomic>
#include <mutex>
#include <set>

namespace sparsed {
namespace {

constexpr Clock::time_point kOff = Clock::time_point::max();

struct Board {
  std::mutex mutex;
  std::set<const std::atomic<Clock::time_point>*> starts;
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
  bool Switch(bool on) { return start_.exchange(on ? Clock::now() : kOff) != kOff; }

 private:
  std::atomic<Clock::time_point> start_ = kOff;
};

thread_local Line line;

}  // namespace

Watch::Watch(bool on) : was_on_(line.Switch(on)) {}

Watch::~Watch() { line.Switch(was_on_); }

Clock::duration Watch::Longest() {
  const Clock::time_point now = Clock::now();
  Clock::time_point oldest = now;
  const std::lock_guard lock(board.mutex);
  for (const auto* start : board.starts) oldest = std::min(oldest, start->load());
  return now - oldest;
}

}  // namespace sparsed
