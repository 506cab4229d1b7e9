#include "server/run/scheduler.h"

#include <algorithm>

#include "kernels/core/status.h"
#include "server/observe/watchdog_scope.h"

namespace sparsed {
namespace {

// A flood of small requests must not starve a long one.
constexpr int kMaxNewcomersInARow = 8;

}  // namespace

struct Scheduler::Task {
  std::string client;
  Work work;
  bool expedited = false;  // During its running slice.
};

absl::StatusOr<std::unique_ptr<Scheduler>> Scheduler::Start(
    Device& device, int threads, const std::vector<Priority>& priorities) {
  auto scheduler = std::make_unique<Scheduler>();
  for (int thread = 0; thread < threads; ++thread) {
    std::vector<std::shared_ptr<Stream>> streams;
    for (const Priority priority : priorities) {
      SPARSED_ASSIGN_OR_RETURN(streams.emplace_back(), device.CreateStreamWith(priority));
    }
    scheduler->threads_.emplace_back([self = scheduler.get(), streams] { self->Serve(streams); });
  }
  return scheduler;
}

Scheduler::~Scheduler() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_all();
  threads_.clear();
}

Scheduler::Ticket Scheduler::Submit(const std::string& name, bool brief, Work work) {
  auto task = std::make_shared<Task>(Task{name, std::move(work)});
  Ticket ticket = task;
  const std::lock_guard lock(mutex_);
  Client& client = clients_[name];
  if (!brief && client.started >= kMaxStarted) {
    client.waiting.push_back(std::move(task));
    return ticket;
  }
  client.ready.push_back(std::move(task));
  Enqueue(client, client.started++ == 0 ? newcomers_ : regulars_);
  wake_.notify_one();
  return ticket;
}

void Scheduler::Expedite(const Ticket& ticket) {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<Task> task = ticket.lock();
  const auto found = task == nullptr ? clients_.end() : clients_.find(task->client);
  if (found == clients_.end()) return;
  Client& client = found->second;
  if (std::erase(client.suspended, task) > 0 || std::erase(client.ready, task) > 0) {
    PutFirst(client, task);
  } else if (std::erase(client.waiting, task) > 0) {
    ++client.started;
    PutFirst(client, task);
  } else {
    task->expedited = true;
  }
  wake_.notify_one();
}

void Scheduler::Post(std::function<void(Streams)> work) {
  const std::lock_guard lock(mutex_);
  posted_.push_back(std::move(work));
  wake_.notify_one();
}

void Scheduler::Serve(Streams streams) {
  std::unique_lock lock(mutex_);
  const auto run_unlocked = [&](const auto& work) {
    if (has_work()) wake_.notify_one();
    lock.unlock();
    const WatchdogScope watch;
    work(streams);
    lock.lock();
  };
  while (true) {
    wake_.wait(lock, [&] { return has_work() || stopping_; });
    if (!has_work()) return;
    if (!posted_.empty()) {
      const std::function<void(Streams)> work = std::move(posted_.front());
      posted_.pop_front();
      run_unlocked(work);
      continue;
    }
    std::shared_ptr<Task> task = Pick();
    Outcome outcome = kFinished;
    run_unlocked([&](Streams own) {
      outcome = task->work(own);
      if (outcome == kFinished) task->work = nullptr;
    });
    Settle(std::move(task), outcome);
  }
}

std::shared_ptr<Scheduler::Task> Scheduler::Pick() {
  const bool newcomer =
      !newcomers_.empty() && (regulars_.empty() || newcomers_in_a_row_ < kMaxNewcomersInARow);
  newcomers_in_a_row_ = newcomer && !regulars_.empty() ? newcomers_in_a_row_ + 1 : 0;
  std::deque<Client*>& line = newcomer ? newcomers_ : regulars_;
  Client& client = *line.front();
  line.pop_front();
  client.in_line = false;
  std::shared_ptr<Task> task = std::move(client.ready.front());
  client.ready.pop_front();
  Enqueue(client, regulars_);
  return task;
}

void Scheduler::Settle(std::shared_ptr<Task> task, Outcome outcome) {
  const auto found = clients_.find(task->client);
  Client& client = found->second;
  if (outcome != kFinished && std::exchange(task->expedited, false)) {
    PutFirst(client, std::move(task));
  } else if (outcome == kSuspended) {
    client.suspended.push_back(std::move(task));
  } else if (outcome == kYielded) {
    client.ready.push_back(std::move(task));
  } else if (--client.started < kMaxStarted && !client.waiting.empty()) {
    ++client.started;
    client.ready.push_back(std::move(client.waiting.front()));
    client.waiting.pop_front();
  }
  Enqueue(client, regulars_);
  if (client.started == 0) clients_.erase(found);
}

void Scheduler::PutFirst(Client& client, std::shared_ptr<Task> task) {
  client.ready.push_front(std::move(task));
  if (std::exchange(client.in_line, false)) {
    std::erase(regulars_, &client);
    std::erase(newcomers_, &client);
  }
  Enqueue(client, newcomers_);
}

void Scheduler::Enqueue(Client& client, std::deque<Client*>& line) {
  if (!client.ready.empty() && !std::exchange(client.in_line, true)) line.push_back(&client);
}

}  // namespace sparsed
