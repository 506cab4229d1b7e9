#include "server/store/reclaimer.h"

namespace sparsed {

absl::StatusOr<std::shared_ptr<Reclaimer>> Reclaimer::Create(Device& device, int64_t host_limit) {
  SPARSED_ASSIGN_OR_RETURN(std::shared_ptr<ProductCache> products, ProductCache::Create(device));
  SPARSED_ASSIGN_OR_RETURN(std::shared_ptr<Stream> stream, device.CreateStream());
  std::shared_ptr<Reclaimer> reclaimer(
      new Reclaimer(std::move(products), std::move(stream), host_limit));
  device.budget().ReclaimFrom(reclaimer);
  return reclaimer;
}

void Reclaimer::NoteUse(Residence& home) {
  ++uses_;
  const std::lock_guard lock(mutex_);
  MoveTo(used_, home);
}

void Reclaimer::Forget(Residence& home) {
  const std::lock_guard lock(mutex_);
  if (Line* line = std::exchange(home.line_, nullptr)) line->erase(home.place_);
}

void Reclaimer::MoveTo(Line& line, Residence& home) {
  if (Line* from = std::exchange(home.line_, &line)) {
    line.splice(line.end(), *from, home.place_);
  } else {
    home.place_ = line.insert(line.end(), &home);
  }
}

int64_t Reclaimer::CountReclaimable(int64_t enough) const {
  const std::lock_guard reclaiming(reclaiming_);
  int64_t bytes = products_->CountReclaimable(enough);
  // A shared pattern goes once all its holders have.
  std::map<const Pattern*, int64_t> leaving;
  for (const Pattern* product : products_->Addresses()) ++leaving[product];
  int64_t host_room = host_.limit() - host_.used();
  const std::lock_guard lock(mutex_);
  for (const Line* line : {&bare_, &used_}) {
    for (const Residence* home : *line) {
      if (bytes >= enough) return bytes;
      const Residence::Yield yield = home->yield();
      bytes += yield.caches;
      if (yield.host_bytes > host_room) continue;
      host_room -= yield.host_bytes;
      bytes += yield.arrays;
      if (yield.holders > 1 && ++leaving[yield.pattern] == yield.holders) bytes += yield.shared;
    }
  }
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
  for (auto next = used_.begin(); next != used_.end();) {
    Residence& home = **next++;
    const Residence::Yield yield = home.yield();
    if (yield.caches + yield.arrays == 0) continue;
    MoveTo(bare_, home);
    if (yield.caches == 0) continue;
    if (std::shared_ptr<Residence> alive = home.weak_from_this().lock()) return alive;
  }
  return nullptr;
}

std::shared_ptr<Residence> Reclaimer::NextToSpill() {
  const std::lock_guard lock(mutex_);
  for (const Line* line : {&bare_, &used_}) {
    for (Residence* home : *line) {
      const Residence::Yield yield = home->yield();
      if (yield.arrays + yield.shared == 0 || yield.host_bytes > host_.limit() - host_.used())
        continue;
      if (std::shared_ptr<Residence> alive = home->weak_from_this().lock()) return alive;
    }
  }
  return nullptr;
}

}  // namespace sparsed
