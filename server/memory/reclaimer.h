// Makes room on the device for a request that needs it.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "server/memory/object_storage.h"
#include "server/memory/oom_policy.h"
#include "server/values/product_cache.h"

namespace sparsed {

class Group;

// Evicts, in this order: the patterns of past sparse products, the caches of idle objects, those of
// a group's shards, and the idle objects themselves. A persistent one is on disk already, and any
// other is copied to the host. Within each kind, the least recently used goes first. Evicting k
// objects takes O(k) time, however many must stay. Thread-safe.
class Reclaimer final : public MemoryBudget::Reclaimable {
 public:
  // The device's budget calls on it from now on.
  static absl::StatusOr<std::shared_ptr<Reclaimer>> Create(Device& device, int64_t host_limit,
                                                           std::shared_ptr<Group> group = nullptr);

  ProductCache& products() const { return *products_; }
  const MemoryBudget& host() const { return host_; }

  Contention& contention() { return contention_; }
  // Held while a batch fetches its operands, so that two do not count on the same room.
  std::mutex& fetching() { return fetching_; }

  // Of the objects on the device. Arrays that several share count for each.
  int64_t resident_bytes() const { return resident_bytes_; }
  // How often an object has left the device, and how often one has come to it from elsewhere.
  int64_t spills() const { return spills_; }
  int64_t returns() const { return returns_; }

  int64_t CountReclaimable(int64_t enough) const override;
  bool ReclaimSome() override;
  void OnDriverRefusal(const MemoryBudget& budget, int64_t bytes,
                       absl::FunctionRef<bool()> allocate) override;

 private:
  friend class ObjectStorage;
  using LruList = std::list<ObjectStorage*>;

  Reclaimer(std::shared_ptr<ProductCache> products, std::shared_ptr<Stream> stream,
            std::shared_ptr<Group> group, int64_t host_limit)
      : products_(std::move(products)),
        stream_(std::move(stream)),
        group_(std::move(group)),
        host_(host_limit) {}

  // Makes an object a candidate for eviction again, when its last use or its pin has ended.
  void NoteIdle(ObjectStorage& storage);
  void Forget(ObjectStorage& storage);

  // The host can be past its limit while an object returns.
  int64_t HostRoom() const;
  int64_t ShardCacheBytes() const;

  // These need the lock. A null `list` takes the object out of all lists.
  static void MoveTo(LruList* list, ObjectStorage& storage);
  // Visits the objects that have something to evict, in eviction order, until `visit` returns
  // false. Skips those in `too_large_` that exceed `host_room`, which `visit` may lower. An object
  // that has to stay is taken out of its list, so that later scans do not meet it.
  void Scan(const int64_t& host_room,
            absl::FunctionRef<bool(ObjectStorage&, const ObjectStorage::Evictable&)> visit) const;

  // Null if there is none.
  std::shared_ptr<ObjectStorage> NextWithCaches();
  std::shared_ptr<ObjectStorage> NextToSpill();

  const std::shared_ptr<ProductCache> products_;
  const std::shared_ptr<Stream> stream_;
  const std::shared_ptr<Group> group_;  // May be null.
  MemoryBudget host_;
  Contention contention_;
  std::atomic<int64_t> resident_bytes_ = 0;
  std::atomic<int64_t> spills_ = 0;
  std::atomic<int64_t> returns_ = 0;
  std::mutex fetching_;

  // Held throughout an eviction. It guards `stream_`, and makes others wait for the room being
  // made.
  mutable std::mutex reclaiming_;
  mutable std::mutex mutex_;
  // Objects on the device, the least recently used first. Those in `bare_` have lost their caches.
  mutable LruList used_;
  mutable LruList bare_;
  // Bare objects that were due to spill when the host had no room, by the host bytes they need.
  mutable std::map<int64_t, LruList> too_large_;
};

}  // namespace sparsed
