// Where one object's arrays are: on the device, spilled to the host, or only on disk.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>
#include <optional>

#include "server/memory/quota.h"
#include "server/values/value_layout.h"

namespace sparsed {

class ObjectFile;
class Reclaimer;

// Holding one keeps the object, but not on the device: that takes a Use. Thread-safe.
class ObjectStorage : public std::enable_shared_from_this<ObjectStorage> {
  struct HostCopy;

 public:
  // Keeps the value on the device for as long as it lives.
  class Use {
   public:
    Use() = default;
    Use(Use&&) = default;
    Use& operator=(Use&& other) noexcept;
    ~Use();

    explicit operator bool() const { return storage_ != nullptr; }
    const Value& value() const { return value_; }

   private:
    friend class ObjectStorage;

    std::shared_ptr<ObjectStorage> storage_;
    Value value_;
  };

  // Keeps the arrays where they are, for copying out.
  class View {
   public:
    // Some bytes of an array, from `offset` on. Both wait.
    absl::Status CopyToHost(ValueArray which, int64_t offset, std::span<std::byte> to,
                            Stream& stream) const;
    absl::Status CopyToRegion(ValueArray which, int64_t offset, std::span<std::byte> to,
                              Stream& stream) const;

   private:
    friend class ObjectStorage;

    // One of these two.
    Use use_;
    std::shared_ptr<const HostCopy> host_;
  };

  // Without a `reclaimer`, it never leaves the device. `on_lost` is called once its file has turned
  // out to be damaged.
  static std::shared_ptr<ObjectStorage> Create(const Value& value,
                                               std::shared_ptr<Reclaimer> reclaimer,
                                               std::function<void()> on_lost);
  static std::shared_ptr<ObjectStorage> Create(std::shared_ptr<ObjectFile> file,
                                               std::shared_ptr<Reclaimer> reclaimer,
                                               std::function<void()> on_lost);
  ~ObjectStorage();

  const ValueLayout& layout() const { return layout_; }

  // Adds its bytes to `usage` until it is destroyed, which a request may delay past its deletion.
  // Only the first call has an effect.
  void CountIn(Usage usage);

  struct State {
    v1::Location location;
    Value value;  // If it is on the device.
    bool pinned;
  };
  State Peek() const;

  // Empty unless it is on the device. Never waits.
  Use TryUse();
  // Brings it to the device if need be, and then waits for the stream.
  absl::StatusOr<Use> Fetch(Stream& stream);
  // Likewise, but may block while other requests have the room, as RetryOnOom does.
  absl::StatusOr<Use> FetchOrWait(Stream& stream);
  // Fetches it only if it is on disk alone.
  absl::StatusOr<View> Look(Stream& stream);

  // The caller holds a Use, except to unpin.
  void SetPinned(bool pinned);
  void SetFile(std::shared_ptr<ObjectFile> file);

 private:
  friend class Reclaimer;

  // What could be freed now. Nothing, while it is in use.
  struct Evictable {
    int64_t caches = 0;
    int64_t arrays = 0;
    int64_t host_bytes = 0;  // What spilling the arrays would take on the host.
    // Of a matrix. The bytes of a pattern with several holders are not among `arrays`.
    const Pattern* pattern = nullptr;
    int64_t holders = 0;
    int64_t shared = 0;

    bool is_nothing() const { return caches + arrays + shared == 0; }
  };

  ObjectStorage(ValueLayout layout, std::shared_ptr<Reclaimer> reclaimer,
                std::function<void()> on_lost);

  // Tells the reclaimer that it has come to the device, with 1, or left it, with -1.
  void CountResident(int sign) const;
  Evictable evictable() const;
  // What could be freed once it is idle, roughly. Needs the lock and the value.
  int64_t BytesHeldByUse() const;
  void DropCaches();
  // False if it has to stay, as when the host has no room.
  bool Spill(MemoryBudget& host, Stream& stream);
  absl::StatusOr<Value> Restore(Stream& stream);

  const ValueLayout layout_;
  const std::shared_ptr<Reclaimer> reclaimer_;
  const std::function<void()> on_lost_;
  Usage usage_;

  std::mutex moving_;         // Held while it leaves or returns.
  mutable std::mutex mutex_;  // Guards the following, and is never held for long.
  std::optional<Value> value_;
  std::shared_ptr<const HostCopy> host_;
  std::shared_ptr<ObjectFile> file_;
  std::weak_ptr<const Pattern> pattern_;  // Other matrices may keep it on the device.
  bool was_analysed_ = true;              // When it left.
  int users_ = 0;
  int64_t held_bytes_ = 0;  // What it adds to Contention::held_bytes while it has users.
  bool pinned_ = false;

  // The reclaimer's, under its lock.
  std::list<ObjectStorage*>* list_ = nullptr;
  std::list<ObjectStorage*>::iterator place_;
};

}  // namespace sparsed
