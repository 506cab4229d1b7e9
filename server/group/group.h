// The ordered queue of a group's collective work. Rank 0 submits commands, and every rank runs each
// of them, one after another, on a thread and a stream that do nothing else.
//
// A command is a trivially copyable struct, which reaches the other ranks as bytes:
//
//   struct Scale {
//     struct Local { DeviceArray x; };               what rank 0 alone gives or gets
//     absl::Status Run(Rank& rank, Local& local) const;   elsewhere `local` starts out empty
//     int64_t matrix;
//   };
#pragma once

#include <condition_variable>
#include <cstring>
#include <deque>
#include <functional>
#include <future>
#include <map>
#include <optional>
#include <thread>

#include "kernels/runtime/memory_account.h"
#include "kernels/sharded/ranks.h"

namespace sparsed {

class Group;

// What a rank keeps from one command to the next.
class RankState {
 public:
  virtual ~RankState() = default;
  // Every rank is asked at the same point in the queue.
  virtual void DropCaches() {}
  // What that would free on this rank.
  virtual int64_t cache_bytes() const { return 0; }
};

// What a command works with.
struct Rank {
  template <typename T>
  T& Get(int64_t id) const {
    return static_cast<T&>(*states.at(id));
  }

  Ranks& ranks;
  Stream& stream;
  std::map<int64_t, std::shared_ptr<RankState>> states;
};

// On rank 0, stands for the state that the ranks keep under its id, until it is destroyed.
class GroupObject {
 public:
  GroupObject(std::shared_ptr<Group> group, int64_t id) : group_(std::move(group)), id_(id) {}
  GroupObject(const GroupObject&) = delete;
  ~GroupObject();

  Group& group() const { return *group_; }
  int64_t id() const { return id_; }

 private:
  const std::shared_ptr<Group> group_;
  const int64_t id_;
};

// Whether a command that failed so may succeed without the ranks' caches. They drop those at once.
bool IsWorthRepeating(const absl::Status& failure);

// Thread-safe. Call Stop before the last owner lets go, or else exit.
class Group : public std::enable_shared_from_this<Group> {
 public:
  using Pending = std::shared_future<absl::Status>;

  // `peers` fails, and names the rank, once one is gone or silent.
  static absl::StatusOr<std::shared_ptr<Group>> Start(std::shared_ptr<Ranks> ranks, Device& device,
                                                      std::function<absl::Status()> peers);

  const Ranks& ranks() const { return *ranks_; }
  // Fails for good once a rank has. The process must then exit: its thread may never return.
  absl::Status Health() const;
  // Whether it has run rank 0's last command.
  bool stopped() const { return stopped_; }

  // The rest is for rank 0.

  std::shared_ptr<const GroupObject> NewObject();

  // What it allocates on rank 0 counts against the calling thread's MemoryAccount.
  template <typename Command>
  Pending Submit(const Command& command, std::shared_ptr<typename Command::Local> local) {
    static_assert(std::is_trivially_copyable_v<Command> && sizeof(command) <= kMaxCommandBytes);
    Envelope envelope{kHandlerOf<Command>};
    std::memcpy(envelope.command.data(), &command, sizeof(command));
    return Enqueue(envelope, std::move(local));
  }
  // Empty if it has not ended within `patience`.
  std::optional<absl::Status> Poll(const Pending& pending,
                                   std::chrono::microseconds patience) const;
  // Submits it and waits, and repeats it once if that is worth it.
  template <typename Command>
  absl::Status Run(const Command& command, const std::shared_ptr<typename Command::Local>& local) {
    const absl::Status first = Wait(Submit(command, local));
    return IsWorthRepeating(first) ? Wait(Submit(command, local)) : first;
  }
  absl::Status Wait(const Pending& pending) const;

  // What DropCaches would free on rank 0. It is zero for a command, which cannot wait for another.
  int64_t cache_bytes() const;
  // On every rank. Blocks.
  absl::Status DropCaches();

  // Ends the queue on every rank, after what it holds. Later commands fail.
  absl::Status Stop();

 private:
  static constexpr size_t kMaxCommandBytes = 512;
  struct Envelope {
    int64_t handler;  // All ranks run the same program, which registers them in the same order.
    std::array<std::byte, kMaxCommandBytes> command{};
  };
  static constexpr int64_t kStop = -1;
  struct Job {
    Envelope envelope;
    std::shared_ptr<void> local;
    std::shared_ptr<MemoryAccount> account;
    std::promise<absl::Status> outcome;
  };

  using Handler = absl::Status (*)(const Envelope&, Rank&, void* local);
  static std::vector<Handler>& Handlers();
  static int64_t Register(Handler handler);
  template <typename Command>
  static absl::Status Handle(const Envelope& envelope, Rank& rank, void* local) {
    Command command;
    std::memcpy(&command, envelope.command.data(), sizeof(command));
    typename Command::Local empty;
    return command.Run(rank, local == nullptr ? empty : *static_cast<decltype(empty)*>(local));
  }
  template <typename Command>
  static inline const int64_t kHandlerOf = Register(&Handle<Command>);

  Group(std::shared_ptr<Ranks> ranks, std::function<absl::Status()> peers)
      : ranks_(std::move(ranks)), peers_(std::move(peers)) {}

  Pending Enqueue(const Envelope& envelope, std::shared_ptr<void> local);
  Job Dequeue();
  void Work(Stream& stream);
  absl::Status Execute(Job& job, Rank& rank);

  const std::shared_ptr<Ranks> ranks_;
  const std::function<absl::Status()> peers_;
  std::atomic<int64_t> last_id_ = 0;
  std::atomic<bool> stopped_ = false;
  std::atomic<int64_t> cache_bytes_ = 0;
  std::mutex mutex_;
  std::condition_variable queued_;
  std::deque<Job> queue_;
  bool closed_ = false;
  std::thread thread_;
};

}  // namespace sparsed
