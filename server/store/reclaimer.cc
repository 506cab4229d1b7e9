#include "server/store/reclaimer.h"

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

void Reclaimer::NoteIdle(Residence& home) {
  const std::lock_guard lock(mutex_);
  MoveTo(&used_, home);
}

void Reclaimer::Forget(Residence& home) {
  const std::lock_guard lock(mutex_);
  MoveTo(nullptr, home);
}

void Reclaimer::MoveTo(Line* line, Residence& home) {
  Line* const from = std::exchange(home.line_, line);
  if (from != nullptr && line != nullptr) {
    line->splice(line->end(), *from, home.place_);
  } else if (from != nullptr) {
    from->erase(home.place_);
  } else if (line != nullptr) {
    home.place_ = line->insert(line->end(), &home);
  }
}

void Reclaimer::Scan(const int64_t& host_room,
                     absl::FunctionRef<bool(Residence&, const Residence::Yield&)> visit) const {
  const int64_t host_free = host_room;
  for (auto group = too_large_.begin(); group != too_large_.end() && group->first <= host_room;) {
    auto& [needed, line] = *group;
    for (auto next = line.begin(); next != line.end() && needed <= host_room;) {
      Residence& home = **next++;
      const Residence::Yield yield = home.yield();
      if (yield.is_nothing()) {
        MoveTo(nullptr, home);
      } else if (!visit(home, yield)) {
        return;
      }
    }
    group = line.empty() ? too_large_.erase(group) : std::next(group);
  }
  for (Line* line : {&bare_, &used_}) {
    for (auto next = line->begin(); next != line->end();) {
      Residence& home = **next++;
      const Residence::Yield yield = home.yield();
      if (yield.is_nothing()) {
        MoveTo(nullptr, home);
      } else if (yield.caches == 0 && yield.host_bytes > host_free) {
        MoveTo(&too_large_[yield.host_bytes], home);
      } else if (!visit(home, yield)) {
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
  Scan(host_room, [&](Residence&, const Residence::Yield& yield) {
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
  if (const std::shared_ptr<Residence> home = NextWithCaches()) {
    home->DropCaches();
    return true;
  }
  // One that a request has just taken is passed over the next time, unless the copy itself failed.
  for (int tries = 0; tries < 4; ++tries) {
    const std::shared_ptr<Residence> home = NextToSpill();
    if (home == nullptr) break;
    if (!home->Spill(host_, *stream_)) continue;
    ++spills_;
    // The pool can give the memory to another stream only once it has been freed on this one.
    return stream_->Synchronize().ok();
  }
  return false;
}

// Each object is looked at once for each time that it was used.
std::shared_ptr<Residence> Reclaimer::NextWithCaches() {
  const std::lock_guard lock(mutex_);
  while (!used_.empty()) {
    Residence& home = *used_.front();
    MoveTo(&bare_, home);
    if (home.yield().caches == 0) continue;
    if (std::shared_ptr<Residence> alive = home.weak_from_this().lock()) return alive;
  }
  return nullptr;
}

std::shared_ptr<Residence> Reclaimer::NextToSpill() {
  std::shared_ptr<Residence> found;
  const int64_t host_room = HostRoom();
  const std::lock_guard lock(mutex_);
  Scan(host_room, [&](Residence& home, const Residence::Yield& yield) {
    if (yield.arrays + yield.shared > 0 && yield.host_bytes <= host_room) {
      found = home.weak_from_this().lock();
    }
    return found == nullptr;
  });
  return found;
}

}  // namespace sparsed
