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
  explicit Account(std::shared_ptr<MemoryAccount> quota) : quota_(std::move(quota)) {}

  absl::Status Take(int64_t bytes) override {
    const std::lock_guard lock(mutex_);
    if (!open_) return absl::OkStatus();
    SPARSED_RETURN_IF_ERROR(quota_->Take(bytes));
    owed_ += bytes;
    return absl::OkStatus();
  }
  void Give(int64_t bytes) override {
    const std::lock_guard lock(mutex_);
    if (!open_) return;
    quota_->Give(bytes);
    owed_ -= bytes;
  }
  int64_t room() const override { return quota_->room(); }

  void Close() {
    const std::lock_guard lock(mutex_);
    if (std::exchange(open_, false)) quota_->Give(owed_);
  }

 private:
  const std::shared_ptr<MemoryAccount> quota_;
  std::mutex mutex_;
  bool open_ = true;
  int64_t owed_ = 0;
};

RequestCharge::RequestCharge(const std::shared_ptr<MemoryAccount>& quota)
    : account_(quota != nullptr ? std::make_shared<Account>(quota) : nullptr) {}

std::shared_ptr<MemoryAccount> RequestCharge::account() const { return account_; }

void RequestCharge::Close() {
  if (account_ != nullptr) account_->Close();
}

}  // namespace sparsed
