// Bounds on the memory of one namespace.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>

#include "kernels/runtime/memory_account.h"

namespace sparsed {

// The bytes that a namespace uses.
using Usage = std::shared_ptr<std::atomic<int64_t>>;

// What one token may take a namespace's usage to.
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

// What one request has allocated. When the request ends, so does the charge: what outlives it is a
// cache, which costs nothing, or an object, which counts wherever its arrays are.
class RequestCharge {
 public:
  // `quota` may be null.
  explicit RequestCharge(const std::shared_ptr<MemoryAccount>& quota);
  RequestCharge(const RequestCharge&) = delete;
  ~RequestCharge() { Close(); }

  // For ChargeTo.
  std::shared_ptr<MemoryAccount> account() const;
  void Close();

 private:
  class Account;
  const std::shared_ptr<Account> account_;
};

}  // namespace sparsed
