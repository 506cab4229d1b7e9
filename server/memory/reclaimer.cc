#include "server/memory/reclaimer.h"

#include <algorithm>

namespace sparsed {

absl::StatusOr<std::shared_ptr<Reclaimer>> Reclaimer::Create(Device& device, int64_t host_limit) {
  SPARSED_ASSIGN_OR_RETURN(std::shared_ptr<ProductCache> products, ProductCache::Create(device));
  SPARSED_ASSIGN_OR_RETURN(std::shared_ptr<Stream> stream, device.CreateStream());
  std::shared_ptr<Reclaimer> reclaimer(
      new Reclaimer(std::move(products), std::move(stream), host_limit));
  device.budget().ReclaimFrom(reclaimer);
  return reclaimer;
}

void Reclaimer::NoteIdle(ObjectStorage& storage) {
  const std::lock_guard lock(mutex_);
  MoveTo(&used_, storage);
}

void Reclaimer::Forget(ObjectStorage& storage) {
  const std::lock_guard lock(mutex_);
  MoveTo(nullptr, storage);
}

void Reclaimer::MoveTo(Line* line, ObjectStorage& storage) {
  Line* const from = std::exchange(storage.line_, line);
  if (from != nullptr && line != nullptr) {
    line->splice(line->end(), *from, storage.place_);
  } else if (from != nullptr) {
    from->erase(storage.place_);
  } else if (line != nullptr) {
    storage.place_ = line->insert(line->end(), &storage);
  }
}

void Reclaimer::Scan(
    const int64_t& host_room,
    absl::FunctionRef<bool(ObjectStorage&, const ObjectStorage::Yield&)> visit) const {
  const int64_t host_free = host_room;
  for (auto group = too_large_.begin(); group != too_large_.end() && group->first <= host_room;) {
    auto& [needed, line] = *group;
    for (auto next = line.begin(); next != line.end() && needed <= host_room;) {
      ObjectStorage& storage = **next++;
      const ObjectStorage::Yield yield = storage.yield();
      if (yield.is_nothing()) {
        MoveTo(nullptr, storage);
      } else if (!visit(storage, yield)) {
        return;
      }
    }
    group = line.empty() ? too_large_.erase(group) : std::next(group);
  }
  for (Line* line : {&bare_, &used_}) {
    for (auto next = line->begin(); next != line->end();) {
      ObjectStorage& storage = **next++;
      const ObjectStorage::Yield yield = storage.yield();
      if (yield.is_nothing()) {
        MoveTo(nullptr, storage);
      } else if (yield.caches == 0 && yield.host_bytes > host_free) {
        MoveTo(&too_large_[yield.host_bytes], storage);
      } else if (!visit(storage, yield)) {
        return;
      }
    }
  }
}

int64_t Reclaimer::HostRoom() const { return std::max<int64_t>(host_.limit() - host_.used(), 0); }

int64_t Reclaimer::CountReclaimable(int64_t enough) const {
  const std::lock_guard reclaiming(reclaiming_);
  int64_t bytes = products_->CountReclaimable(enough);
  // A shared pattern goes once all its holders have.
  std::map<const Pattern*, int64_t> leaving;
  for (const Pattern* product : products_->Addresses()) ++leaving[product];
  int64_t host_room = HostRoom();
  const std::lock_guard lock(mutex_);
  Scan(host_room, [&](ObjectStorage&, const ObjectStorage::Yield& yield) {
    bytes += yield.caches;
    if (yield.host_bytes <= host_room) {
      host_room -= yield.host_bytes;
      bytes += yield.arrays;
      if (yield.holders > 1 && ++leaving[yield.pattern] == yield.holders) bytes += yield.shared;
    }
    return bytes < enough;
  });
  return bytes;
}

bool Reclaimer::ReclaimSome() {
  const std::lock_guard reclaiming(reclaiming_);
  if (products_->ReclaimSome()) return true;
  const FreeOn free_on(*stream_);
  if (const std::shared_ptr<ObjectStorage> storage = NextWithCaches()) {
    storage->DropCaches();
    return true;
  }
  // One that a request has just taken is passed over the next time, unless the copy itself failed.
  for (int tries = 0; tries < 4; ++tries) {
    const std::shared_ptr<ObjectStorage> storage = NextToSpill();
    if (storage == nullptr) break;
    if (!storage->Spill(host_, *stream_)) continue;
    ++spills_;
    // The pool can give the memory to another stream only once it has been freed on this one.
    return stream_->Synchronize().ok();
  }
  return false;
}

void Reclaimer::OnDriverRefusal(const MemoryBudget& budget, int64_t bytes,
                                absl::FunctionRef<bool()> allocate) {
  // If evicting twice the allocation's size has not helped, another process has the memory.
  const int64_t keep = budget.used() - std::max<int64_t>(2 * bytes, 64 << 20);
  while (budget.used() > keep && ReclaimSome()) {
    if (allocate()) return;
  }
}

// Each object is looked at once for each time that it was used.
std::shared_ptr<ObjectStorage> Reclaimer::NextWithCaches() {
  const std::lock_guard lock(mutex_);
  while (!used_.empty()) {
    ObjectStorage& storage = *used_.front();
    MoveTo(&bare_, storage);
    if (storage.yield().caches == 0) continue;
    if (std::shared_ptr<ObjectStorage> alive = storage.weak_from_this().lock()) return alive;
  }
  return nullptr;
}

std::shared_ptr<ObjectStorage> Reclaimer::NextToSpill() {
  std::shared_ptr<ObjectStorage> found;
  const int64_t host_room = HostRoom();
  const std::lock_guard lock(mutex_);
  Scan(host_room, [&](ObjectStorage& storage, const ObjectStorage::Yield& yield) {
    if (yield.arrays + yield.shared > 0 && yield.host_bytes <= host_room) {
      found = storage.weak_from_this().lock();
    }
    return found == nullptr;
  });
  return found;
}

}  // namespace sparsed
