#include "kernels/runtime/memory_budget.h"

#include <algorithm>

#include "kernels/core/text.h"
#include "kernels/runtime/memory_account.h"
#include "kernels/runtime/shortage.h"

namespace sparsed {

void MemoryBudget::ReclaimFrom(std::weak_ptr<Reclaimable> cache) {
  const std::lock_guard lock(mutex_);
  cache_ = std::move(cache);
}

std::shared_ptr<MemoryBudget::Reclaimable> MemoryBudget::Cache() {
  const std::lock_guard lock(mutex_);
  return cache_.lock();
}

bool MemoryBudget::ReclaimSome() {
  const std::shared_ptr<Reclaimable> cache = Cache();
  return cache != nullptr && cache->ReclaimSome();
}

void MemoryBudget::OnDriverRefusal(int64_t bytes, absl::FunctionRef<bool()> allocate) {
  if (const std::shared_ptr<Reclaimable> cache = Cache())
    cache->OnDriverRefusal(*this, bytes, allocate);
}

int64_t MemoryBudget::Room(int64_t wanted) {
  const std::shared_ptr<MemoryAccount>& account = ChargeTo::current();
  return Obtainable(account != nullptr ? std::min(wanted, account->room()) : wanted);
}

int64_t MemoryBudget::Obtainable(int64_t wanted) {
  const int64_t lacking = wanted - (limit_ - used_);
  if (lacking <= 0) return wanted;
  const std::shared_ptr<Reclaimable> cache = Cache();
  const int64_t cached = cache != nullptr ? cache->CountReclaimable(lacking) : 0;
  // The count has stopped at what was lacking, so it says nothing of what others have taken since.
  if (cached >= lacking) return wanted;
  return std::min(wanted, limit_ - used_ + cached);
}

absl::Status MemoryBudget::Reserve(int64_t bytes) {
  // Nothing gives way to a request that cannot fit. Others may take the room that is made, so that
  // is checked again, but ever more rarely: a count takes as long as the things to free are many.
  int64_t rounds = 0;
  int64_t next_count = 0;
  int64_t used = used_;
  do {
    while (bytes > limit_ - used) {
      const bool counts = rounds++ == next_count;
      const bool may_fit = !counts || Obtainable(bytes) == bytes;
      if (counts) next_count = may_fit ? 4 * rounds : rounds;
      const bool reclaimed = may_fit && ReclaimSome();
      used = used_;
      if (reclaimed || bytes <= limit_ - used) continue;
      const int64_t available = Obtainable(bytes);
      absl::Status refusal = absl::ResourceExhaustedError(
          fmt::format("{} of the {} memory limit is free", FormatShortage(bytes, available),
                      FormatBytes(limit_)));
      if (bytes <= limit_) SetShortfall(refusal, bytes - available);
      return refusal;
    }
  } while (!used_.compare_exchange_weak(used, used + bytes));

  int64_t peak = peak_;
  while (peak < used + bytes && !peak_.compare_exchange_weak(peak, used + bytes)) {
  }
  return absl::OkStatus();
}

}  // namespace sparsed
