// A place where arrays live and kernels run: one GPU, or the host's cores.
#pragma once

#include <cstdint>
#include <memory>
#include <string>
#include <utility>

#include "absl/status/statusor.h"
#include "kernels/core/device_array.h"
#include "kernels/core/host_array.h"
#include "kernels/core/memory_budget.h"

namespace sparsed {

enum class Backend { kCpu, kCuda };

class Stream;

// Thread-safe. Lives until its last stream and array are gone.
class Device : public std::enable_shared_from_this<Device> {
 public:
  virtual ~Device() = default;

  Backend backend() const { return backend_; }
  // "NVIDIA H100 80GB HBM3" or "CPU, 16 threads".
  const std::string& name() const { return name_; }
  MemoryBudget& budget() { return budget_; }

  virtual absl::StatusOr<std::shared_ptr<Stream>> CreateStream() = 0;

 protected:
  Device(Backend backend, std::string name, int64_t memory_limit)
      : backend_(backend), name_(std::move(name)), budget_(memory_limit) {}

 private:
  const Backend backend_;
  const std::string name_;
  MemoryBudget budget_;
};

// A queue of work that runs in order. A call may return before its work is done, and a failure may
// show only in a later call. One thread uses a stream at a time, but any thread may drop an array.
class Stream : public std::enable_shared_from_this<Stream> {
 public:
  virtual ~Stream() = default;

  Device& device() const { return *device_; }

  // Counts against the device's budget. The elements are not initialised, and may be used by later
  // work on this stream at once.
  absl::StatusOr<DeviceArray> Allocate(DType dtype, int64_t size);

  // Untyped working memory, aligned for any type.
  absl::StatusOr<DeviceArray> AllocateScratch(int64_t bytes);

  // `from` may be reused as soon as this returns.
  virtual absl::Status CopyToDevice(void* to, const void* from, int64_t bytes) = 0;
  // Waits for the copy.
  virtual absl::Status CopyToHost(void* to, const void* from, int64_t bytes) = 0;
  virtual absl::Status Copy(void* to, const void* from, int64_t bytes) = 0;
  virtual absl::Status Zero(void* to, int64_t bytes) = 0;

  // Waits for everything queued so far.
  virtual absl::Status Synchronize() = 0;

  absl::StatusOr<DeviceArray> ToDevice(const HostArray& array);
  absl::StatusOr<HostArray> ToHost(const DeviceArray& array);

  // Waits for the stream and returns one element of an i32 or i64 array.
  absl::StatusOr<int64_t> ReadIndex(const DeviceArray& array, int64_t position);

 protected:
  explicit Stream(std::shared_ptr<Device> device) : device_(std::move(device)) {}

  // `bytes` is positive and already counted in the budget.
  virtual absl::StatusOr<void*> AllocateBytes(int64_t bytes) = 0;
  virtual void FreeBytes(void* data) = 0;

 private:
  const std::shared_ptr<Device> device_;
};

}  // namespace sparsed
