#include "server/values/product_cache.h"

#include <algorithm>

namespace sparsed {
namespace {

// Zero unless the cache alone holds it.
int64_t IdleBytes(const AnalysisCache& product) {
  const ProductCache::Pointer pattern = product.Peek<Pattern>();
  return pattern.use_count() == 2 ? pattern->bytes() : 0;
}

}  // namespace

absl::StatusOr<std::shared_ptr<ProductCache>> ProductCache::Create(Device& device) {
  SPARSED_ASSIGN_OR_RETURN(std::shared_ptr<Stream> stream, device.CreateStream());
  return std::shared_ptr<ProductCache>(new ProductCache(std::move(stream)));
}

absl::StatusOr<ProductCache::Pointer> ProductCache::Get(
    const Pattern& a, const Pattern& b, CacheClaims& claims,
    absl::FunctionRef<absl::StatusOr<Pointer>()> build) {
  a.EvictOnDestruction(weak_from_this());
  b.EvictOnDestruction(weak_from_this());
  std::list<Entry> dropped;
  std::unique_lock lock(mutex_);
  const auto known = std::ranges::find_if(
      entries_, [&](const Entry& entry) { return entry.a == &a && entry.b == &b; });
  known != entries_.end() ? entries_.splice(entries_.end(), entries_, known)
                          : entries_.push_back({&a, &b});
  if (entries_.size() > kMaxEntries) dropped.splice(dropped.end(), entries_, entries_.begin());
  const std::shared_ptr<const AnalysisCache> product = entries_.back().product;
  lock.unlock();
  return product->Get<Pattern>(0, claims, build);
}

template <typename Predicate>
void ProductCache::Drop(Predicate drops) {
  std::list<Entry> dropped;
  const std::lock_guard lock(mutex_);
  for (auto next = entries_.begin(); next != entries_.end();) {
    if (const auto entry = next++; drops(*entry)) dropped.splice(dropped.end(), entries_, entry);
  }
}

void ProductCache::Forget(const Pattern* factor) {
  Drop([&](const Entry& entry) { return entry.a == factor || entry.b == factor; });
}

std::vector<ProductCache::Entry> ProductCache::Snapshot() const {
  const std::lock_guard lock(mutex_);
  return {entries_.begin(), entries_.end()};
}

std::vector<const Pattern*> ProductCache::Addresses() const {
  const std::lock_guard lock(inspecting_);
  std::vector<const Pattern*> addresses;
  for (const Entry& entry : Snapshot()) addresses.push_back(entry.product->Peek<Pattern>().get());
  return addresses;
}

int64_t ProductCache::CountReclaimable() const {
  const std::lock_guard lock(inspecting_);
  int64_t bytes = 0;
  for (const Entry& entry : Snapshot()) bytes += IdleBytes(*entry.product);
  return bytes;
}

bool ProductCache::ReclaimSome() {
  const std::lock_guard lock(inspecting_);
  const FreeOn free_on(*stream_);
  const std::vector<Entry> entries = Snapshot();
  const auto idle = std::ranges::find_if(
      entries, [](const Entry& entry) { return IdleBytes(*entry.product) > 0; });
  if (idle == entries.end()) return false;
  Drop([&](const Entry& entry) { return entry.a == idle->a && entry.b == idle->b; });
  return true;
}

}  // namespace sparsed
