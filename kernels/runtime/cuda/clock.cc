#include "kernels/runtime/cuda/clock.h"

#include "kernels/runtime/cuda/error.h"

namespace sparsed::cuda {
namespace {

absl::StatusOr<OwnedEvent> RecordEvent(cudaStream_t stream) {
  OwnedEvent event;
  SPARSED_CUDA_TRY(cudaEventCreate(Out(event)));
  SPARSED_CUDA_TRY(cudaEventRecord(event.get(), stream));
  return event;
}

}  // namespace

class Clock::EventTimestamp final : public Timestamp {
 public:
  EventTimestamp(Clock& clock, Event event) : clock_(clock), event_(std::move(event)) {}
  double Microseconds() const override { return clock_.Microseconds(event_); }

 private:
  Clock& clock_;
  const Event event_;
};

absl::StatusOr<std::unique_ptr<Clock>> Clock::Start() {
  auto clock = std::make_unique<Clock>();
  SPARSED_ASSIGN_OR_RETURN(clock->reference_, RecordEvent(cudaStreamPerThread));
  SPARSED_CUDA_TRY(cudaEventSynchronize(clock->reference_.get()));
  return clock;
}

absl::StatusOr<std::unique_ptr<Timestamp>> Clock::Stamp(cudaStream_t stream) {
  SPARSED_ASSIGN_OR_RETURN(OwnedEvent event, RecordEvent(stream));
  return std::make_unique<EventTimestamp>(*this, std::move(event));
}

double Clock::Microseconds(const Event& event) {
  // CUDA gives the time between events as a float, so the reference must stay near the present.
  constexpr float kFurthestMs = 1000;
  const std::lock_guard lock(mutex_);
  float ms = 0;
  cudaEventElapsedTime(&ms, reference_.get(), event.get());
  const double us = reference_us_ + 1e3 * ms;
  if (ms > kFurthestMs) {
    reference_ = event;
    reference_us_ = us;
  }
  return us;
}

}  // namespace sparsed::cuda
