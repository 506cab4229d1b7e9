// Shares a few threads, each with streams of its own, fairly among clients.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <span>
#include <string>
#include <thread>
#include <vector>

#include "kernels/runtime/device.h"

namespace sparsed {

using Streams = std::span<const std::shared_ptr<Stream>>;

// Serves clients round-robin, a slice each, and one that had nothing queued goes first. So a small
// request waits for about one slice, however much others have queued. Thread-safe.
class Scheduler {
 public:
  enum Outcome {
    kFinished,
    kYielded,    // It has more to do, and queues for another slice.
    kSuspended,  // It gets no other slice until it is expedited.
  };
  // Does a slice of work and waits for its streams.
  using Work = std::function<Outcome(Streams)>;
  struct Task;
  using Ticket = std::weak_ptr<Task>;

  // Each thread gets a stream for each of `priorities`.
  static absl::StatusOr<std::unique_ptr<Scheduler>> Start(Device& device, int threads,
                                                          const std::vector<Priority>& priorities);

  // Finishes every task first.
  ~Scheduler();

  // A brief task does not wait for its client's other tasks to end.
  Ticket Submit(const std::string& client, bool brief, Work work);

  // Makes a task the next of its client, and lets that client go first. If the task is running,
  // that happens when its slice ends.
  void Expedite(const Ticket& ticket);

  // Runs `work` once, ahead of every task. It waits for its streams.
  void Post(std::function<void(Streams)> work);

 private:
  // A task holds temporaries from its first slice on, so a client has few under way at a time.
  static constexpr int kMaxStarted = 16;

  struct Client {
    std::deque<std::shared_ptr<Task>> ready;
    std::deque<std::shared_ptr<Task>> waiting;  // Not started yet.
    std::vector<std::shared_ptr<Task>> suspended;
    int started = 0;  // Ready, running or suspended.
    bool in_line = false;
  };

  void Serve(Streams streams);
  // These need the lock.
  bool has_work() const { return !newcomers_.empty() || !regulars_.empty() || !posted_.empty(); }
  std::shared_ptr<Task> Pick();
  void Settle(std::shared_ptr<Task> task, Outcome outcome);
  void PutFirst(Client& client, std::shared_ptr<Task> task);
  void Enqueue(Client& client, std::deque<Client*>& line);

  std::mutex mutex_;
  std::condition_variable wake_;
  std::map<std::string, Client> clients_;
  // The clients that have a task ready. Newcomers had nothing queued before, or were expedited.
  std::deque<Client*> newcomers_;
  std::deque<Client*> regulars_;
  std::deque<std::function<void(Streams)>> posted_;
  int newcomers_in_a_row_ = 0;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace sparsed
