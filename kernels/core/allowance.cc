#include "kernels/core/allowance.h"

#include <utility>

#include "kernels/core/status.h"

namespace sparsed {
namespace {

thread_local std::shared_ptr<Allowance> charged;

}  // namespace

Charge& Charge::operator=(Charge&& other) noexcept {
  std::swap(allowance_, other.allowance_);
  std::swap(bytes_, other.bytes_);
  return *this;
}

Charge::~Charge() {
  if (allowance_ != nullptr) allowance_->Give(bytes_);
}

absl::StatusOr<Charge> Charge::Take(const std::shared_ptr<Allowance>& allowance, int64_t bytes) {
  Charge charge;
  if (allowance != nullptr) SPARSED_RETURN_IF_ERROR(allowance->Take(bytes));
  charge.allowance_ = allowance;
  charge.bytes_ = bytes;
  return charge;
}

ChargeTo::ChargeTo(std::shared_ptr<Allowance> allowance)
    : outer_(std::exchange(charged, std::move(allowance))) {}

ChargeTo::~ChargeTo() { charged = std::move(outer_); }

const std::shared_ptr<Allowance>& ChargeTo::current() { return charged; }

}  // namespace sparsed
