// A GPU as a Device, with a stream-ordered memory pool.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "kernels/core/device.h"
#include "kernels/cuda/runtime/owned.h"
#include "kernels/cuda/runtime/staging.h"

namespace sparsed::cuda {

class CudaDevice final : public Device {
 public:
  CudaDevice(std::string name, int64_t memory_limit, int ordinal, OwnedPool pool,
             std::unique_ptr<Staging> staging)
      : Device(Backend::kCuda, std::move(name), memory_limit),
        ordinal_(ordinal),
        pool_(std::move(pool)),
        staging_(std::move(staging)) {}

  absl::StatusOr<std::shared_ptr<Stream>> CreateStream() override;

  // Makes this GPU the calling thread's current one, as kernel launches and libraries need.
  void MakeCurrent() const;

  absl::StatusOr<void*> Allocate(int64_t bytes, cudaStream_t stream);
  Staging& staging() { return *staging_; }

 private:
  // Waits for the frees that are queued on any stream, and returns unused memory to the driver.
  absl::Status Reclaim();

  const int ordinal_;
  const OwnedPool pool_;
  const std::unique_ptr<Staging> staging_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Stream>> streams_;
};

}  // namespace sparsed::cuda
