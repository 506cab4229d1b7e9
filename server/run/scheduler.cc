#include "server/run/scheduler.h"

#include <algorithm>

#include "server/observe/watchdog_scope.h"

namespace sparsed {
namespace {

// A flood of small requests must not starve a long one.
constexpr int kMaxNewcomersInARow = 8;

// A pass of this many starts beside the one before it, so that the device does not idle between
// them.
constexpr int kFullEnough = 8;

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
  if (!brief && client.started >= kMaxStarted) {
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
  if (!was_waiting && std::erase(client.ready, task) == 0 && !LeavePass(task)) return;
  task->sharing.reset();
  client.started += was_waiting;
  client.ready.push_front(task);
  Dequeue(client);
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
      AwaitPass(std::move(task));
      continue;
    }
    if (has_work()) wake_.notify_one();
    lock.unlock();
    const WatchdogScope watch;
    const bool finished = task->work(lanes);
    if (finished) task->work = nullptr;
    lock.lock();
    Settle(std::move(task), finished);
  }
}

void Scheduler::AwaitPass(std::shared_ptr<Task> task) {
  const Sharing::Key key = task->sharing->key;
  auto& waiting = passes_[key].waiting;
  int64_t round = waiting.empty() ? 0 : waiting.begin()->first;
  for (const auto& [its_round, other] : waiting) {
    if (other->client == task->client) round = its_round + 1;
  }
  waiting.emplace(round, std::move(task));
  ConsiderPass(key);
}

bool Scheduler::LeavePass(const std::shared_ptr<Task>& task) {
  const auto is_it = [&](const auto& entry) { return entry.second == task; };
  return std::ranges::any_of(
      passes_, [&](auto& passes) { return std::erase_if(passes.second.waiting, is_it) > 0; });
}

void Scheduler::ConsiderPass(const Sharing::Key& key) {
  Passes& passes = passes_.at(key);
  if (passes.waiting.empty()) {
    if (passes.under_way == 0) passes_.erase(key);
    return;
  }
  const int full = std::min(kFullEnough, passes.waiting.begin()->second->sharing->most);
  if (passes.under_way == 0 || (passes.under_way == 1 && std::ssize(passes.waiting) >= full)) {
    ++passes.under_way;
    due_.push_back(key);
  }
}

std::vector<std::shared_ptr<Scheduler::Task>> Scheduler::TakeMembers(const Sharing::Key& key) {
  std::vector<std::shared_ptr<Task>> members;
  const auto has_room = [&] {
    return members.empty() || std::ssize(members) < members[0]->sharing->most;
  };
  auto& waiting = passes_.at(key).waiting;
  while (!waiting.empty() && has_room()) {
    members.push_back(std::move(waiting.extract(waiting.begin()).mapped()));
  }
  // Places that are left go to tasks whose turn has not come, as happens when every thread is busy.
  for (auto& [name, client] : clients_) {
    const auto joins = [&](const std::shared_ptr<Task>& task) {
      const std::optional<Sharing>& sharing = task->sharing;
      if (!has_room() || !sharing || sharing->key != key || sharing->slices_before > 0)
        return false;
      members.push_back(task);
      return true;
    };
    if (std::erase_if(client.ready, joins) > 0 && client.ready.empty()) Dequeue(client);
  }
  return members;
}

void Scheduler::RunPass(const Sharing::Key& key, Stream& stream,
                        std::unique_lock<std::mutex>& lock) {
  std::vector<std::shared_ptr<Task>> members = TakeMembers(key);
  if (has_work()) wake_.notify_one();
  lock.unlock();
  const WatchdogScope watch;
  SharedPass pass(stream);
  for (const std::shared_ptr<Task>& member : members) member->sharing->take_part(pass);
  pass.Run();
  lock.lock();

  --passes_.at(key).under_way;
  ConsiderPass(key);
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

void Scheduler::Settle(std::shared_ptr<Task> task, bool finished) {
  const auto found = clients_.find(task->client);
  Client& client = found->second;
  if (!finished) {
    client.ready.push_back(std::move(task));
  } else if (--client.started < kMaxStarted && !client.waiting.empty()) {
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

void Scheduler::Dequeue(Client& client) {
  if (!std::exchange(client.in_line, false)) return;
  std::erase(regulars_, &client);
  std::erase(newcomers_, &client);
}

}  // namespace sparsed
