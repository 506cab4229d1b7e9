#include "kernels/runtime/reservation.h"

#include <algorithm>
#include <utility>

#include "kernels/core/status.h"
#include "kernels/runtime/memory_account.h"

namespace sparsed {
namespace {

thread_local bool overdraws = false;

// Passes the charges on to the thread's own account. Only that thread takes from it.
class PeakMeter final : public MemoryAccount {
 public:
  absl::Status Take(int64_t bytes) override {
    if (outer_ != nullptr) SPARSED_RETURN_IF_ERROR(outer_->Take(bytes));
    peak_ = std::max(peak_, used_ += bytes);
    return absl::OkStatus();
  }
  void Give(int64_t bytes) override {
    if (outer_ != nullptr) outer_->Give(bytes);
    used_ -= bytes;
  }
  int64_t room() const override { return outer_ != nullptr ? outer_->room() : INT64_MAX; }

  int64_t scratch() const { return peak_ - used_; }

 private:
  const std::shared_ptr<MemoryAccount> outer_ = ChargeTo::current();
  std::atomic<int64_t> used_ = 0;
  int64_t peak_ = 0;
};

}  // namespace

absl::Status Reservation::GrowTo(int64_t bytes) {
  if (bytes <= bytes_) return absl::OkStatus();
  SPARSED_RETURN_IF_ERROR(budget_.Reserve(bytes - bytes_));
  bytes_ = bytes;
  return absl::OkStatus();
}

absl::Status Reservation::Rehearse(absl::FunctionRef<absl::Status()> work) {
  const auto meter = std::make_shared<PeakMeter>();
  const ChargeTo charge_to(meter);
  SPARSED_RETURN_IF_ERROR(work());
  return GrowTo(meter->scratch());
}

Overdraft::Overdraft() : outer_(std::exchange(overdraws, true)) {}

Overdraft::~Overdraft() { overdraws = outer_; }

bool Overdraft::applies() { return overdraws; }

}  // namespace sparsed
