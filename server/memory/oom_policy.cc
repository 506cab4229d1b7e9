#include "server/memory/oom_policy.h"

#include <algorithm>
#include <thread>
#include <utility>

#include "kernels/runtime/shortage.h"

namespace sparsed {
namespace {

using std::chrono::milliseconds;
using std::chrono::seconds;

constexpr OomPolicy::Clock::duration kMinBackoff = milliseconds(2);
constexpr OomPolicy::Clock::duration kMaxBackoff = milliseconds(256);
// `held_bytes` is an estimate of one instant, so a shortfall above it is not yet hopeless.
constexpr auto kGracePeriod = seconds(2);
constexpr auto kMaxWorkToRedo = seconds(5);
// There are few transfer threads, and a blocked one notices no cancel.
constexpr auto kMaxBlockingWait = seconds(5);

// A fetch should leave as much room again as it takes, or else 1 / kHeadroomDivisor of the memory.
constexpr int kHeadroomDivisor = 4;
constexpr auto kMaxFetchDelay = seconds(1);

constexpr char kAvoidable[] = "sparsed/avoidable";

}  // namespace

absl::Status Avoidable(absl::Status failure) {
  if (absl::IsResourceExhausted(failure)) failure.SetPayload(kAvoidable, {});
  return failure;
}

void OomPolicy::BeginAttempt() {
  if (ended_before_) return;
  ended_before_ = contention_.attempts_ended;
  ++contention_.attempts_running;
}

bool OomPolicy::EndAttempt() {
  const std::optional<int64_t> ended_before = std::exchange(ended_before_, std::nullopt);
  if (!ended_before) return false;
  // In this order, so that a rival which ends just now is seen either as running or as ended.
  ++contention_.attempts_ended;
  const bool others_run = --contention_.attempts_running > 0;
  return others_run || contention_.attempts_ended > *ended_before + 1;
}

bool OomPolicy::ShouldRetry(const absl::Status& failure, const Progress& progress,
                            absl::FunctionRef<void()> release) {
  if (progress.can_repeat_step && absl::IsResourceExhausted(failure)) return true;
  if (!progress.can_restart) return false;
  if (progress.work_done <= kMaxWorkToRedo && ShouldWait(failure, release)) return true;
  if (!failure.GetPayload(kAvoidable) || std::exchange(frugal_, true)) return false;
  release();
  first_failure_.reset();
  return true;
}

bool OomPolicy::ShouldWait(const absl::Status& failure, absl::FunctionRef<void()> release) {
  const std::optional<int64_t> shortfall = ShortfallOf(failure);
  if (!shortfall) return false;
  release();
  if (!EndAttempt() && !contention_.any()) return false;

  const Clock::time_point now = Clock::now();
  if (!first_failure_ || *shortfall <= contention_.held_bytes) {
    first_failure_ = first_failure_.value_or(now);
    gives_up_at_ = std::min(now + kGracePeriod, *first_failure_ + max_wait_);
  }
  backoff_ = std::clamp(2 * backoff_, kMinBackoff, kMaxBackoff);
  resumes_at_ = now + backoff_;
  return now < gives_up_at_;
}

bool OomPolicy::ShouldDelayFetch(int64_t bytes, MemoryBudget& budget) {
  const Clock::time_point now = Clock::now();
  if (!delayed_since_) delayed_since_ = now;
  const int64_t wanted = bytes + std::min(bytes, budget.limit() / kHeadroomDivisor);
  return contention_.object_uses > 0 && now < *delayed_since_ + kMaxFetchDelay &&
         budget.Room(wanted) < wanted;
}

absl::Status RetryOnOom(Contention* contention, absl::FunctionRef<absl::Status()> attempt) {
  if (contention == nullptr) return attempt();
  OomPolicy policy(*contention, kMaxBlockingWait);
  while (true) {
    policy.BeginAttempt();
    absl::Status status = attempt();
    if (!policy.ShouldRetry(status, {}, [] {})) return status;
    while (policy.is_backing_off()) std::this_thread::sleep_for(milliseconds(1));
  }
}

}  // namespace sparsed
