// Bounds on the memory of one namespace.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "kernels/runtime/memory_account.h"

namespace sparsed {

// The bytes that a namespace uses.
using Usage = std::shared_ptr<std::atomic<int64_t>>;

// One token's limit on the usage of its namespace.
class Quota final : public MemoryAccount {
 public:
  // A `limit` of zero means none.
  Quota(Usage usage, int64_t limit)
      : usage_(std::move(usage)), limit_(limit > 0 ? limit : INT64_MAX) {}

  absl::Status Take(int64_t bytes) override;
  void Give(int64_t bytes) override { *usage_ -= bytes; }
  int64_t room() const override;

 private:
  const Usage usage_;
  const int64_t limit_;
};

// Counts what one request allocates, until Close. An array that outlives the request is either a
// cache, which counts against no quota, or an object, which the store counts.
class RequestCharge {
 public:
  // Counts against `quota`, and in `total`. Either may be null.
  explicit RequestCharge(std::shared_ptr<MemoryAccount> quota,
                         std::atomic<int64_t>* total = nullptr)
      : quota_(std::move(quota)), total_(total) {
    Reopen();
  }
  RequestCharge(const RequestCharge&) = delete;
  ~RequestCharge() { Close(); }

  // For ChargeTo.
  std::shared_ptr<MemoryAccount> account() const;
  void Close();
  // Closes, and begins a new count.
  void Reopen();

 private:
  class Account;
  const std::shared_ptr<MemoryAccount> quota_;
  std::atomic<int64_t>* const total_;
  std::shared_ptr<Account> account_;
};

}  // namespace sparsed
