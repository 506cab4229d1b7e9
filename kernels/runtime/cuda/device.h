// A GPU as a Device, with a stream-ordered memory pool.
#pragma once

#include <memory>
#include <mutex>
#include <vector>

#include "kernels/runtime/cuda/clock.h"
#include "kernels/runtime/cuda/owned.h"
#include "kernels/runtime/cuda/staging.h"
#include "kernels/runtime/device.h"

namespace sparsed::cuda {

class CudaDevice final : public Device {
 public:
  CudaDevice(std::string name, std::string uuid, int64_t memory_limit, int ordinal, OwnedPool pool,
             std::unique_ptr<Staging> staging, std::unique_ptr<Clock> clock)
      : Device(Backend::kCuda, std::move(name), memory_limit),
        uuid_(std::move(uuid)),
        ordinal_(ordinal),
        pool_(std::move(pool)),
        staging_(std::move(staging)),
        clock_(std::move(clock)) {}

  absl::StatusOr<std::shared_ptr<Stream>> CreateStreamWith(Priority priority) override;
  std::string uuid() const override { return uuid_; }
  absl::Status Health() override;
  absl::StatusOr<std::shared_ptr<void>> Pin(void* memory, int64_t bytes) override;
  absl::StatusOr<ExportedMemory> AllocateExported(int64_t bytes, Export how,
                                                  Stream& stream) override;

  // Makes this GPU the calling thread's current one, as kernel launches and libraries need.
  void MakeCurrent() const;

  absl::StatusOr<void*> Allocate(int64_t bytes, cudaStream_t stream);
  Staging& staging() { return *staging_; }
  Clock& clock() { return *clock_; }

 private:
  // Each returns `bytes` that are counted in the budget already, and gives them back to it.
  absl::StatusOr<ExportedMemory> AllocateWithIpcHandle(int64_t bytes);
  absl::StatusOr<ExportedMemory> AllocateWithDescriptor(int64_t bytes);
  // Calls `allocate`, the CUDA function `name`, and again after making room if the driver refuses.
  absl::Status AllocateWith(absl::FunctionRef<cudaError_t()> allocate, const char* name,
                            int64_t bytes);
  // Waits for the frees that are queued on any stream, and returns unused memory to the driver.
  absl::Status TrimPool();

  const std::string uuid_;
  const int ordinal_;
  const OwnedPool pool_;
  const std::unique_ptr<Staging> staging_;
  const std::unique_ptr<Clock> clock_;
  std::mutex mutex_;
  std::vector<std::weak_ptr<Stream>> streams_;
};

}  // namespace sparsed::cuda
