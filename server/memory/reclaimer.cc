#include "server/memory/reclaimer.h"

#include <algorithm>

#include "server/group/group.h"

namespace sparsed {

absl::StatusOr<std::shared_ptr<Reclaimer>> Reclaimer::Create(Device& device, int64_t host_limit,
                                                             std::shared_ptr<Group> group) {
  SPARSED_ASSIGN_OR_RETURN(std::shared_ptr<ProductCache> products, ProductCache::Create(device));
  SPARSED_ASSIGN_OR_RETURN(std::shared_ptr<Stream> stream, device.CreateStream());
  std::shared_ptr<Reclaimer> reclaimer(
      new Reclaimer(std::move(products), std::move(stream), std::move(group), host_limit));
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

void Reclaimer::MoveTo(LruList* list, ObjectStorage& storage) {
  LruList* const from = std::exchange(storage.list_, list);
  if (from != nullptr && list != nullptr) {
    list->splice(list->end(), *from, storage.place_);
  } else if (from != nullptr) {
    from->erase(storage.place_);
  } else if (list != nullptr) {
    storage.place_ = list->insert(list->end(), &storage);
  }
}

void Reclaimer::Scan(
    const int64_t& host_room,
    absl::FunctionRef<bool(ObjectStorage&, const ObjectStorage::Evictable&)> visit) const {
  const int64_t host_free = host_room;
  for (auto group = too_large_.begin(); group != too_large_.end() && group->first <= host_room;) {
    auto& [needed, list] = *group;
    for (auto next = list.begin(); next != list.end() && needed <= host_room;) {
      ObjectStorage& storage = **next++;
      const ObjectStorage::Evictable evictable = storage.evictable();
      if (evictable.is_nothing()) {
        MoveTo(nullptr, storage);
      } else if (!visit(storage, evictable)) {
        return;
      }
    }
    group = list.empty() ? too_large_.erase(group) : std::next(group);
  }
  for (LruList* list : {&bare_, &used_}) {
    for (auto next = list->begin(); next != list->end();) {
      ObjectStorage& storage = **next++;
      const ObjectStorage::Evictable evictable = storage.evictable();
      if (evictable.is_nothing()) {
        MoveTo(nullptr, storage);
      } else if (evictable.caches == 0 && evictable.host_bytes > host_free) {
        MoveTo(&too_large_[evictable.host_bytes], storage);
      } else if (!visit(storage, evictable)) {
        return;
      }
    }
  }
}

int64_t Reclaimer::HostRoom() const { return std::max<int64_t>(host_.limit() - host_.used(), 0); }

int64_t Reclaimer::ShardCacheBytes() const { return group_ == nullptr ? 0 : group_->cache_bytes(); }

int64_t Reclaimer::CountReclaimable(int64_t enough) const {
  const std::lock_guard reclaiming(reclaiming_);
  int64_t bytes = products_->CountReclaimable() + ShardCacheBytes();
  // A shared pattern goes once all its holders have.
  std::map<const Pattern*, int64_t> leaving;
  for (const Pattern* product : products_->Addresses()) ++leaving[product];
  int64_t host_room = HostRoom();
  const std::lock_guard lock(mutex_);
  Scan(host_room, [&](ObjectStorage&, const ObjectStorage::Evictable& evictable) {
    bytes += evictable.caches;
    if (evictable.host_bytes <= host_room) {
      host_room -= evictable.host_bytes;
      bytes += evictable.arrays;
      if (evictable.holders > 1 && ++leaving[evictable.pattern] == evictable.holders)
        bytes += evictable.shared;
    }
    return bytes < enough;
  });
  return bytes;
}

bool Reclaimer::ReclaimSome() {
  std::unique_lock reclaiming(reclaiming_);
  if (products_->ReclaimSome()) return true;
  const FreeOn free_on(*stream_);
  if (const std::shared_ptr<ObjectStorage> storage = NextWithCaches()) {
    storage->DropCaches();
    return true;
  }
  if (ShardCacheBytes() > 0) {
    reclaiming.unlock();  // A command that is ahead in the queue may need room too.
    return group_->DropCaches().ok();
  }
  // A spill fails if a request has just taken the object, and the next try then picks another. The
  // tries are few because one whose copy failed would be picked again.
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

// Moves each object that it looks at to `bare_`, so it does not look again before the next use.
std::shared_ptr<ObjectStorage> Reclaimer::NextWithCaches() {
  const std::lock_guard lock(mutex_);
  while (!used_.empty()) {
    ObjectStorage& storage = *used_.front();
    MoveTo(&bare_, storage);
    if (storage.evictable().caches == 0) continue;
    if (std::shared_ptr<ObjectStorage> alive = storage.weak_from_this().lock()) return alive;
  }
  return nullptr;
}

std::shared_ptr<ObjectStorage> Reclaimer::NextToSpill() {
  std::shared_ptr<ObjectStorage> found;
  const int64_t host_room = HostRoom();
  const std::lock_guard lock(mutex_);
  Scan(host_room, [&](ObjectStorage& storage, const ObjectStorage::Evictable& evictable) {
    if (evictable.arrays + evictable.shared > 0 && evictable.host_bytes <= host_room) {
      found = storage.weak_from_this().lock();
    }
    return found == nullptr;
  });
  return found;
}

}  // namespace sparsed
