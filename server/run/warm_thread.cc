#include "server/run/warm_thread.h"

#include <chrono>

#include "kernels/core/parallel.h"

namespace sparsed {
namespace {

using Clock = std::chrono::steady_clock;

constexpr int kMinCores = 4;
constexpr auto kSpinTime = std::chrono::milliseconds(2);
// Work that takes longer than this has probably lost its core.
constexpr auto kPatience = std::chrono::microseconds(200);

}  // namespace

WarmThread::WarmThread() {
  if (CoreCount() >= kMinCores) thread_ = std::jthread([this] { Serve(); });
}

WarmThread::~WarmThread() {
  state_ = kStopped;
  state_.notify_one();
}

void WarmThread::Run(absl::FunctionRef<bool()> work) {
  if (!Change(kSpinning, kClaimed)) {
    if (work() && thread_.joinable() && Change(kAsleep, kSpinning)) state_.notify_one();
    return;
  }
  work_ = &work;
  state_ = kPosted;
  for (const Clock::time_point patient = Clock::now() + kPatience; state_ != kDone;) {
    if (Clock::now() > patient) std::this_thread::yield();
  }
  state_ = stay_awake_ ? kSpinning : kAsleep;
}

void WarmThread::Serve() {
  Clock::time_point bedtime = Clock::now() + kSpinTime;
  for (State state = state_; state != kStopped; state = state_) {
    if (state == kSpinning && Clock::now() > bedtime) Change(kSpinning, kAsleep);
    if (state != kAsleep && state != kPosted) continue;
    if (state == kAsleep) {
      state_.wait(kAsleep);
    } else {
      stay_awake_ = (*work_)();
      state_ = kDone;
    }
    bedtime = Clock::now() + kSpinTime;
  }
}

}  // namespace sparsed
