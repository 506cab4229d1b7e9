// The GPU's clock, read through events.
#pragma once

#include <memory>
#include <mutex>

#include "kernels/runtime/cuda/owned.h"
#include "kernels/runtime/device.h"

namespace sparsed::cuda {

// Thread-safe. Outlives its timestamps.
class Clock {
 public:
  static absl::StatusOr<std::unique_ptr<Clock>> Start();

  absl::StatusOr<std::unique_ptr<Timestamp>> Stamp(cudaStream_t stream);

 private:
  class EventTimestamp;
  using Event = std::shared_ptr<CUevent_st>;

  double Microseconds(const Event& event);

  std::mutex mutex_;
  Event reference_;
  double reference_us_ = 0;
};

}  // namespace sparsed::cuda
