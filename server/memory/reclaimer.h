// Makes room on the device for a request that needs it.
#pragma once

#include <atomic>
#include <list>
#include <map>
#include <memory>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "server/memory/object_storage.h"
#include "server/values/product_cache.h"

namespace sparsed {

// First go the patterns of past products, then the caches of idle objects, and then those objects
// themselves: a persistent one is on disk already, and any other is copied to the host. Among each,
// the longest unused goes first. Freeing k objects takes time in k, however many must stay.
// Thread-safe.
class Reclaimer final : public MemoryBudget::Reclaimable {
 public:
  // The device's budget calls on it from now on.
  static absl::StatusOr<std::shared_ptr<Reclaimer>> Create(Device& device, int64_t host_limit);

  ProductCache& products() const { return *products_; }
  const MemoryBudget& host() const { return host_; }

  // Whether any request keeps an object on the device, and so will leave room when it ends.
  bool has_users() const { return uses_ > 0; }
  int64_t uses() const { return uses_; }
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
  using Line = std::list<ObjectStorage*>;

  Reclaimer(std::shared_ptr<ProductCache> products, std::shared_ptr<Stream> stream,
            int64_t host_limit)
      : products_(std::move(products)), stream_(std::move(stream)), host_(host_limit) {}

  // For an object that may have something to yield again: its last use has ended, or its pin.
  void NoteIdle(ObjectStorage& storage);
  void Forget(ObjectStorage& storage);

  // The host can be past its limit while an object returns.
  int64_t HostRoom() const;

  // These need the lock. A null `line` is none.
  static void MoveTo(Line* line, ObjectStorage& storage);
  // Visits the objects that have something to yield, in the order of their spilling, until `visit`
  // returns false. Passes over those in `too_large_` that exceed `host_room`, which `visit` may
  // lower. One that has to stay leaves its line, so that no later scan meets it.
  void Scan(const int64_t& host_room,
            absl::FunctionRef<bool(ObjectStorage&, const ObjectStorage::Yield&)> visit) const;

  // Null if there is none.
  std::shared_ptr<ObjectStorage> NextWithCaches();
  std::shared_ptr<ObjectStorage> NextToSpill();

  const std::shared_ptr<ProductCache> products_;
  const std::shared_ptr<Stream> stream_;
  MemoryBudget host_;
  std::atomic<int64_t> uses_ = 0;
  std::atomic<int64_t> resident_bytes_ = 0;
  std::atomic<int64_t> spills_ = 0;
  std::atomic<int64_t> returns_ = 0;
  std::mutex fetching_;

  // Held throughout a spill, which has the stream, and whose room others should wait for.
  mutable std::mutex reclaiming_;
  mutable std::mutex mutex_;
  // Objects on the device, the longest unused first. The bare ones have lost their caches.
  mutable Line used_;
  mutable Line bare_;
  // Bare ones whose turn came when the host had no room for them, by the room that they need.
  mutable std::map<int64_t, Line> too_large_;
};

}  // namespace sparsed
