#include "server/memory/quota.h"

#include "kernels/core/status.h"
#include "kernels/runtime/shortage.h"
#include "proto/cpp/errors.h"

namespace sparsed {

absl::Status Quota::Take(int64_t bytes) {
  int64_t used = *usage_;
  do {
    if (bytes > 0 && bytes > limit_ - used) {
      return Error(v1::ERROR_REASON_QUOTA_EXCEEDED, "{} of the token's {} quota is free (--tokens)",
                   FormatShortage(bytes, room()), FormatBytes(limit_));
    }
  } while (!usage_->compare_exchange_weak(used, used + bytes));
  return absl::OkStatus();
}

int64_t Quota::room() const { return std::max<int64_t>(limit_ - *usage_, 0); }

class RequestCharge::Account final : public MemoryAccount {
 public:
  Account(std::shared_ptr<MemoryAccount> quota, std::atomic<int64_t>* total)
      : quota_(std::move(quota)), total_(total) {}

  absl::Status Take(int64_t bytes) override {
    const std::lock_guard lock(mutex_);
    if (!open_) return absl::OkStatus();
    if (quota_ != nullptr) SPARSED_RETURN_IF_ERROR(quota_->Take(bytes));
    if (total_ != nullptr) *total_ += bytes;
    owed_ += bytes;
    return absl::OkStatus();
  }
  void Give(int64_t bytes) override {
    const std::lock_guard lock(mutex_);
    if (open_) Repay(bytes);
  }
  int64_t room() const override { return quota_ != nullptr ? quota_->room() : INT64_MAX; }

  void Close() {
    const std::lock_guard lock(mutex_);
    if (std::exchange(open_, false)) Repay(owed_);
  }

 private:
  void Repay(int64_t bytes) {
    if (quota_ != nullptr) quota_->Give(bytes);
    if (total_ != nullptr) *total_ -= bytes;
    owed_ -= bytes;
  }

  const std::shared_ptr<MemoryAccount> quota_;
  std::atomic<int64_t>* const total_;
  std::mutex mutex_;
  bool open_ = true;
  int64_t owed_ = 0;
};

void RequestCharge::Reopen() {
  Close();
  account_ = std::make_shared<Account>(quota_, total_);
}

std::shared_ptr<MemoryAccount> RequestCharge::account() const { return account_; }

void RequestCharge::Close() {
  if (account_ != nullptr) account_->Close();
}

}  // namespace sparsed
