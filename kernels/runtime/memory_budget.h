// The count of a device's memory in use, against its limit.
#pragma once

#include <atomic>
#include <cstdint>
#include <memory>
#include <mutex>

#include "absl/functional/function_ref.h"
#include "absl/status/status.h"

namespace sparsed {

// Thread-safe.
class MemoryBudget {
 public:
  // A cache, whose memory goes to whoever needs it.
  class Reclaimable {
   public:
    virtual ~Reclaimable() = default;
    // It may stop counting at `enough`.
    virtual int64_t CountReclaimable(int64_t enough) const = 0;
    // Frees what is least worth keeping. False if there is nothing to free.
    virtual bool ReclaimSome() = 0;
    // The driver has refused `bytes` although `budget` had room for them. May free memory, and
    // then calls `allocate`, which returns false for as long as the driver still refuses.
    virtual void OnDriverRefusal(const MemoryBudget& /*budget*/, int64_t /*bytes*/,
                                 absl::FunctionRef<bool()> /*allocate*/) {}
  };

  explicit MemoryBudget(int64_t limit) : limit_(limit) {}

  // Takes the place of any cache that was given before.
  void ReclaimFrom(std::weak_ptr<Reclaimable> cache);

  // Counts `bytes` as used, or fails with RESOURCE_EXHAUSTED. The cache gives way if that makes
  // room.
  absl::Status Reserve(int64_t bytes);
  void Release(int64_t bytes) { used_ -= bytes; }

  // How much of `wanted` this thread could allocate now.
  int64_t Room(int64_t wanted);
  // Tells the cache, if there is one.
  void OnDriverRefusal(int64_t bytes, absl::FunctionRef<bool()> allocate);

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }

  // The most that was in use at once since the last ResetPeak.
  int64_t peak() const { return peak_; }
  void ResetPeak() { peak_ = used(); }

 private:
  std::shared_ptr<Reclaimable> Cache();
  bool ReclaimSome();
  // As Room, whatever the thread's MemoryAccount.
  int64_t Obtainable(int64_t wanted);

  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
  std::atomic<int64_t> peak_ = 0;
  std::mutex mutex_;
  std::weak_ptr<Reclaimable> cache_;
};

}  // namespace sparsed
