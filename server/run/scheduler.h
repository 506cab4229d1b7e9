// Shares a few threads, each with streams of its own, fairly among clients.
#pragma once

#include <condition_variable>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <thread>
#include <vector>

#include "server/run/interpreter.h"

namespace sparsed {

// Clients take turns, a slice each, and one that had nothing queued goes first. So a small request
// waits for about one slice, however much others have queued. Thread-safe.
class Scheduler {
 public:
  // Does a slice of work and waits for its streams. Returns true when there is no more.
  using Work = std::function<bool(Lanes)>;
  struct Task {
    std::string client;
    Work work;
    std::optional<Sharing> sharing;  // Until its pass has run.
  };

  // Each thread gets a stream for each of `lanes`.
  static absl::StatusOr<std::unique_ptr<Scheduler>> Start(Device& device, int threads,
                                                          const std::vector<Priority>& lanes);

  // Finishes every task first.
  ~Scheduler();

  // A brief task does not wait for its client's others to end.
  //
  // A task with `sharing` spends one of its turns on a pass instead of on `work`. The tasks whose
  // turn comes while a pass runs for their key go into the next, which runs when that one has ended
  // or when it is full.
  std::weak_ptr<Task> Submit(const std::string& client, bool brief, Work work,
                             std::optional<Sharing> sharing = std::nullopt);

  // Moves a task to the front of its client's queue, for one that only has to give up.
  void Expedite(const std::weak_ptr<Task>& task);

 private:
  // A task holds temporaries from its first slice on, so a client has few under way at a time.
  static constexpr int kMaxStarted = 16;

  struct Client {
    std::deque<std::shared_ptr<Task>> ready;
    std::deque<std::shared_ptr<Task>> waiting;
    int started = 0;  // Ready or running.
    bool in_line = false;
  };

  struct Passes {
    // For the next, by round. A client has one task in each, so clients take turns here too.
    std::multimap<int64_t, std::shared_ptr<Task>> waiting;
    int under_way = 0;  // Running or due.
  };

  void Serve(Lanes lanes);
  // Unlocks while it works.
  void RunPass(const Sharing::Key& key, Stream& stream, std::unique_lock<std::mutex>& lock);
  // These need the lock.
  bool has_work() const { return !newcomers_.empty() || !regulars_.empty() || !due_.empty(); }
  std::shared_ptr<Task> Pick();
  void AwaitPass(std::shared_ptr<Task> task);
  // False if it was not waiting for one.
  bool LeavePass(const std::shared_ptr<Task>& task);
  void ConsiderPass(const Sharing::Key& key);
  std::vector<std::shared_ptr<Task>> TakeMembers(const Sharing::Key& key);
  void Settle(std::shared_ptr<Task> task, bool finished);
  void Enqueue(Client& client, std::deque<Client*>& line);
  void Dequeue(Client& client);

  std::mutex mutex_;
  std::condition_variable wake_;
  std::map<std::string, Client> clients_;
  std::deque<Client*> newcomers_;
  std::deque<Client*> regulars_;
  std::map<Sharing::Key, Passes> passes_;
  std::deque<Sharing::Key> due_;
  int newcomers_in_a_row_ = 0;
  bool stopping_ = false;
  std::vector<std::jthread> threads_;
};

}  // namespace sparsed
