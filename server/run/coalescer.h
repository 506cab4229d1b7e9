// Runs the SpMVs of several requests on one matrix as a group, which reads the matrix once.
#pragma once

#include <atomic>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "kernels/spmv/plan.h"
#include "server/run/scheduler.h"

namespace sparsed {

class Batch;

// Wraps a request's task in the scheduler. When the task is due for the slice that would run its
// SpMV, it is suspended and queued by its matrix instead. A group starts at once unless one is
// running for that matrix, so no request waits for others to arrive. The next group starts when
// the running one ends, or beside it if enough requests have queued. Thread-safe.
class Coalescer {
 public:
  // The address of a matrix, and whether it is transposed.
  using Key = std::pair<const void*, bool>;

  // result = alpha * A * x + beta * y, for one vector.
  struct Product {
    std::shared_ptr<const SpmvPlan> plan;
    DeviceArray values;
    DeviceArray x;
    DeviceArray y;
    DeviceArray result;
    double alpha = 1;
    double beta = 0;
  };

  // Its functions are never called while a slice of its task runs, or after the last one.
  struct Request {
    Key key;
    int max_group_size = 1;
    bool loads_first = false;    // It needs one slice before the group, to copy its operands.
    int64_t bytes = 0;           // Of those operands and the result.
    std::shared_ptr<void> room;  // Counts `bytes` against the coalescer's share of the memory.
    // False once it is cancelled or out of time.
    std::function<bool()> wanted = [] { return true; };
    // Allocates the result. If it returns nothing, the request runs its SpMV alone afterwards.
    std::function<std::optional<Product>(Stream&)> begin;
    // Is told how many other products the group had.
    std::function<void(int)> on_success;
  };

  // `scheduler` must end before this does. It has `workers` threads.
  Coalescer(Scheduler& scheduler, int workers, const MemoryBudget& budget)
      : scheduler_(scheduler), workers_(workers), budget_(budget) {}

  // For a batch that has not run yet. Empty unless most of its work is a first step that multiplies
  // one vector by a resident matrix whose plan benefits, and there is memory to spare.
  std::optional<Request> Admit(Batch& batch);

  // Submits `work` to the scheduler. Expediting the task takes a request that is no longer wanted
  // out of its queue.
  Scheduler::Ticket Submit(const std::string& client, Request request, Scheduler::Work work);

  // Runs a group and waits for it. A failure is not reported: each request then runs its SpMV
  // alone, and meets the failure itself unless only the group lacked memory.
  static void RunGroup(std::span<Request* const> group, Stream& stream);

 private:
  enum class State {
    kLoading,    // Its first slice has yet to copy its operands.
    kReady,      // It waits for a slice, or for a spare place in a group.
    kQueued,     // It is suspended until the next group.
    kRunning,    // Its group is running.
    kDismissed,  // It goes on as any other task.
  };
  struct Member {
    std::string client;
    Request request;
    State state = State::kLoading;
    Scheduler::Ticket ticket;
  };
  using Members = std::vector<std::shared_ptr<Member>>;

  // Of one key.
  struct Queue {
    std::deque<std::shared_ptr<Member>> ready;
    // By round. A client has one member in each round, which keeps groups fair among clients.
    std::multimap<int64_t, std::shared_ptr<Member>> queued;
    int groups = 0;  // Running, or posted to the scheduler.
  };

  // Moves a member on whose slice is due, and returns its new state.
  State OnSliceDue(const std::shared_ptr<Member>& member);
  void RunNextGroup(const Key& key, Stream& stream);
  // These need the lock.
  void MakeReady(const std::shared_ptr<Member>& member);
  Members TakeGroup(const Key& key);
  // Posts a group if one is due, and drops the queue if nothing is left of it.
  void Dispatch(const Key& key);

  Scheduler& scheduler_;
  const int workers_;
  const MemoryBudget& budget_;
  std::atomic<int64_t> admitted_bytes_ = 0;
  std::mutex mutex_;  // Taken before the scheduler's.
  std::map<Key, Queue> queues_;
};

}  // namespace sparsed
