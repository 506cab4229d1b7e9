// The count of a device's memory in use, against its limit.
#pragma once

#include <atomic>
#include <cstdint>

#include "absl/status/status.h"

namespace sparsed {

// Thread-safe.
class MemoryBudget {
 public:
  explicit MemoryBudget(int64_t limit) : limit_(limit) {}

  // Counts `bytes` as used, or fails with RESOURCE_EXHAUSTED and changes nothing.
  absl::Status Reserve(int64_t bytes);
  void Release(int64_t bytes) { used_ -= bytes; }

  int64_t limit() const { return limit_; }
  int64_t used() const { return used_; }

  // The most that was in use at once since the last ResetPeak.
  int64_t peak() const { return peak_; }
  void ResetPeak() { peak_ = used(); }

 private:
  const int64_t limit_;
  std::atomic<int64_t> used_ = 0;
  std::atomic<int64_t> peak_ = 0;
};

}  // namespace sparsed
