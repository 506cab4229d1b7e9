#include "kernels/runtime/memory_account.h"

#include <utility>

#include "kernels/core/status.h"

namespace sparsed {
namespace {

thread_local std::shared_ptr<MemoryAccount> charged;

}  // namespace

Charge& Charge::operator=(Charge&& other) noexcept {
  std::swap(account_, other.account_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Charge::~Charge() {
  if (account_ != nullptr) account_->Give(bytes_);
}

absl::StatusOr<Charge> Charge::Take(const std::shared_ptr<MemoryAccount>& account, int64_t bytes) {
  Charge charge;
  if (account != nullptr) SPARSED_RETURN_IF_ERROR(account->Take(bytes));
  charge.account_ = account;
  charge.bytes_ = bytes;
  return charge;
}

ChargeTo::ChargeTo(std::shared_ptr<MemoryAccount> account)
    : outer_(std::exchange(charged, std::move(account))) {}

ChargeTo::~ChargeTo() { charged = std::move(outer_); }

const std::shared_ptr<MemoryAccount>& ChargeTo::current() { return charged; }

}  // namespace sparsed
