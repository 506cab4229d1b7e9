#include "server/values/analysis_cache.h"

namespace sparsed {

CacheClaims::~CacheClaims() {
  for (const std::weak_ptr<Slot>& claimed : slots_) {
    const std::shared_ptr<Slot> slot = claimed.lock();
    if (slot == nullptr) continue;
    Erased dropped;
    const std::lock_guard lock(slot->mutex);
    if (--slot->claims == 0 && !slot->confirmed) dropped = std::move(slot->value);
  }
}

void CacheClaims::Confirm() {
  for (const std::weak_ptr<Slot>& claimed : slots_) {
    const std::shared_ptr<Slot> slot = claimed.lock();
    if (slot == nullptr) continue;
    const std::lock_guard lock(slot->mutex);
    slot->confirmed = true;
  }
}

absl::StatusOr<CacheClaims::Erased> CacheClaims::Claim(
    const std::shared_ptr<Slot>& slot, absl::FunctionRef<absl::StatusOr<Erased>()> build) {
  {
    const std::lock_guard lock(slot->mutex);
    if (slot->confirmed && slot->value != nullptr) return slot->value;
    if (slots_.insert(slot).second) ++slot->claims;
    if (slot->value != nullptr) return slot->value;
  }
  // A loop that makes a matrix each turn leaves a dead slot each turn.
  if (slots_.size() > prune_at_) {
    std::erase_if(slots_, [](const std::weak_ptr<Slot>& known) { return known.expired(); });
    prune_at_ = 64 + 2 * slots_.size();
  }

  const std::lock_guard building(slot->building);
  if (const std::lock_guard lock(slot->mutex); slot->value != nullptr) return slot->value;
  SPARSED_ASSIGN_OR_RETURN(Erased value, build());
  const std::lock_guard lock(slot->mutex);
  return slot->value = std::move(value);
}

std::shared_ptr<CacheClaims::Slot> AnalysisCache::SlotFor(const Key& key, Retention retention,
                                                          BytesOf bytes_of) const {
  const std::lock_guard lock(mutex_);
  Entry& entry = entries_[key];
  if (entry.slot == nullptr) entry = {std::make_shared<CacheClaims::Slot>(), retention, bytes_of};
  return entry.slot;
}

CacheClaims::Erased AnalysisCache::Peek(const Key& key) const {
  const std::lock_guard lock(mutex_);
  const auto found = entries_.find(key);
  return found == entries_.end() ? nullptr : found->second.slot->Read();
}

int64_t AnalysisCache::bytes(Retention retention) const {
  const std::lock_guard lock(mutex_);
  int64_t bytes = 0;
  for (const auto& [key, entry] : entries_) {
    if (entry.retention != retention) continue;
    if (const CacheClaims::Erased value = entry.slot->Read()) bytes += entry.bytes_of(value.get());
  }
  return bytes;
}

void AnalysisCache::SharePermanent(const AnalysisCache& other) {
  const std::scoped_lock lock(mutex_, other.mutex_);
  for (const auto& [key, entry] : other.entries_) {
    if (entry.retention == kPermanent) entries_.insert({key, entry});
  }
}

}  // namespace sparsed
