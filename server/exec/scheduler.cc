#include "server/exec/scheduler.h"

#include <algorithm>

namespace sparsed {
namespace {

// A flood of small requests must not starve a long one.
constexpr int kMostNewcomersInARow = 8;

}  // namespace

absl::StatusOr<std::unique_ptr<Scheduler>> Scheduler::Start(Device& device, int threads,
                                                            const std::vector<Priority>& lanes) {
  auto scheduler = std::make_unique<Scheduler>();
  for (int thread = 0; thread < threads; ++thread) {
    std::vector<std::shared_ptr<Stream>> streams;
    for (const Priority priority : lanes) {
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

std::weak_ptr<Scheduler::Task> Scheduler::Submit(const std::string& name, bool brief, Work work,
                                                 std::optional<Sharing> sharing) {
  auto task = std::make_shared<Task>(Task{name, std::move(work), std::move(sharing)});
  std::weak_ptr<Task> ticket = task;
  const std::lock_guard lock(mutex_);
  Client& client = clients_[name];
  if (!brief && client.started >= kMostStarted) {
    client.waiting.push_back(std::move(task));
    return ticket;
  }
  client.ready.push_back(std::move(task));
  Enqueue(client, client.started++ == 0 ? newcomers_ : regulars_);
  wake_.notify_one();
  return ticket;
}

void Scheduler::Expedite(const std::weak_ptr<Task>& ticket) {
  const std::lock_guard lock(mutex_);
  const std::shared_ptr<Task> task = ticket.lock();
  const auto found = task == nullptr ? clients_.end() : clients_.find(task->client);
  if (found == clients_.end()) return;
  Client& client = found->second;
  const bool was_waiting = std::erase(client.waiting, task) > 0;
  if (!was_waiting && std::erase(client.ready, task) == 0) return;
  client.started += was_waiting;
  client.ready.push_front(task);
  if (std::exchange(client.in_line, false)) {
    std::erase(regulars_, &client);
    std::erase(newcomers_, &client);
  }
  Enqueue(client, newcomers_);
  wake_.notify_one();
}

void Scheduler::Serve(Lanes lanes) {
  std::unique_lock lock(mutex_);
  while (true) {
    wake_.wait(lock, [&] { return has_work() || stopping_; });
    if (!has_work()) return;
    if (!due_.empty()) {
      const Sharing::Key key = due_.front();
      due_.pop_front();
      RunPass(key, *lanes.back(), lock);
      continue;
    }
    std::shared_ptr<Task> task = Pick();
    if (task->sharing && task->sharing->slices_before-- == 0) {
      const auto [pass, is_new] = passes_.try_emplace(task->sharing->key);
      if (is_new) due_.push_back(pass->first);
      pass->second.push_back(std::move(task));
      continue;
    }
    if (has_work()) wake_.notify_one();
    lock.unlock();
    const bool finished = task->work(lanes);
    if (finished) task->work = nullptr;
    lock.lock();
    Settle(std::move(task), finished);
  }
}

void Scheduler::RunPass(const Sharing::Key& key, Stream& stream,
                        std::unique_lock<std::mutex>& lock) {
  std::deque<std::shared_ptr<Task>>& waiting = passes_.at(key);
  std::vector<std::shared_ptr<Task>> members;
  while (!waiting.empty() && std::ssize(members) < waiting.front()->sharing->most) {
    members.push_back(std::move(waiting.front()));
    waiting.pop_front();
  }
  if (has_work()) wake_.notify_one();
  lock.unlock();
  SharedPass pass(stream);
  for (const std::shared_ptr<Task>& member : members) member->sharing->take_part(pass);
  pass.Run();
  lock.lock();

  if (waiting.empty()) {
    passes_.erase(key);
  } else {
    due_.push_back(key);
  }
  // What is left of each is little, and its client has had to wait for its turn once already.
  for (auto member = members.rbegin(); member != members.rend(); ++member) {
    (*member)->sharing.reset();
    Client& client = clients_.at((*member)->client);
    client.ready.push_front(std::move(*member));
    Enqueue(client, newcomers_);
  }
}

std::shared_ptr<Scheduler::Task> Scheduler::Pick() {
  const bool newcomer =
      !newcomers_.empty() && (regulars_.empty() || newcomers_in_a_row_ < kMostNewcomersInARow);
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

void Scheduler::Settle(std::shared_ptr<Task> task, bool finished) {
  const auto found = clients_.find(task->client);
  Client& client = found->second;
  if (!finished) {
    client.ready.push_back(std::move(task));
  } else if (--client.started < kMostStarted && !client.waiting.empty()) {
    ++client.started;
    client.ready.push_back(std::move(client.waiting.front()));
    client.waiting.pop_front();
  }
  Enqueue(client, regulars_);
  if (client.started == 0) clients_.erase(found);
}

void Scheduler::Enqueue(Client& client, std::deque<Client*>& line) {
  if (!client.ready.empty() && !std::exchange(client.in_line, true)) line.push_back(&client);
}

}  // namespace sparsed
