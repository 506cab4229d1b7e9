// A place where arrays live and kernels run: one GPU, or the host's cores.
#pragma once

#include <cstdint>
#include <memory>
#include <span>
#include <string>
#include <utility>

#include "absl/functional/function_ref.h"
#include "absl/status/statusor.h"
#include "kernels/core/descriptor.h"
#include "kernels/core/host_array.h"
#include "kernels/runtime/device_array.h"
#include "kernels/runtime/memory_budget.h"

namespace sparsed {

enum class Backend { kCpu, kCuda };

// The blocks of an urgent stream's kernels start before those of others that are waiting.
enum class Priority { kNormal, kUrgent };

class Stream;

using HostBytes = std::span<const std::byte>;

// How another process on this host opens device memory. What it maps by a descriptor stays valid
// there after this process has freed it.
enum class Export { kIpcHandle, kDescriptor };

struct ExportedMemory {
  std::shared_ptr<std::byte> data;
  // One of these two.
  std::string handle;  // A cudaIpcMemHandle_t.
  Descriptor descriptor;
};

// A point in a stream's work.
class Timestamp {
 public:
  virtual ~Timestamp() = default;

  // Since the device was opened, on a clock that all its streams share. The stream has got there.
  virtual double Microseconds() const = 0;
};

// Work that was queued once and can be queued again at little cost: a CUDA graph. It owns the
// memory that the work allocated, so one launch must end before the next begins.
class Recording {
 public:
  virtual ~Recording() = default;
  virtual absl::Status Launch(Stream& stream) const = 0;
};

// Thread-safe. Lives until its last stream and array are gone.
class Device : public std::enable_shared_from_this<Device> {
 public:
  virtual ~Device() = default;

  Backend backend() const { return backend_; }
  // "NVIDIA H100 80GB HBM3" or "CPU, 16 threads".
  const std::string& name() const { return name_; }
  // What tells a GPU from the others in every process. Empty on the CPU.
  virtual std::string uuid() const { return ""; }
  MemoryBudget& budget() { return budget_; }

  absl::StatusOr<std::shared_ptr<Stream>> CreateStream() {
    return CreateStreamWith(Priority::kNormal);
  }
  virtual absl::StatusOr<std::shared_ptr<Stream>> CreateStreamWith(Priority priority) = 0;

  // Fails for good once a kernel has faulted: all memory is then lost, and only a new process can
  // use the device again. Does not wait for work.
  virtual absl::Status Health() { return absl::OkStatus(); }

  // Lets Stream::Copy take addresses in this host memory, for as long as the result is held. Slow.
  virtual absl::StatusOr<std::shared_ptr<void>> Pin(void* memory, int64_t bytes) = 0;

  // Zeroed, and counted against the budget. Slow. FAILED_PRECONDITION on the CPU.
  virtual absl::StatusOr<ExportedMemory> AllocateExported(int64_t bytes, Export how,
                                                          Stream& stream) = 0;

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

  // Counts against the device's budget, and the thread's MemoryAccount if it has one. The elements
  // are not initialised, and may be used by later work on this stream at once.
  virtual absl::StatusOr<DeviceArray> Allocate(DType dtype, int64_t size);

  // Untyped working memory, aligned for any type.
  absl::StatusOr<DeviceArray> AllocateScratch(int64_t bytes);

  // Copies the pieces one behind another. They may be reused as soon as this returns.
  virtual absl::Status CopyPiecesToDevice(void* to, std::span<const HostBytes> pieces) = 0;
  absl::Status CopyToDevice(void* to, const void* from, int64_t bytes);
  // Waits for the copy.
  virtual absl::Status CopyToHost(void* to, const void* from, int64_t bytes) = 0;
  // Between device or pinned addresses. Does not wait.
  virtual absl::Status Copy(void* to, const void* from, int64_t bytes) = 0;
  virtual absl::Status Zero(void* to, int64_t bytes) = 0;

  // Waits for everything queued so far.
  virtual absl::Status Synchronize() = 0;

  // Makes later work wait for what is queued on `other` now. The host does not wait.
  virtual absl::Status WaitFor(Stream& other) = 0;

  virtual absl::StatusOr<std::unique_ptr<Timestamp>> Stamp() = 0;

  // Records what `queue` puts on the stream that it is given, and runs none of it. That work may
  // neither wait nor copy to or from the host. FAILED_PRECONDITION on the CPU.
  virtual absl::StatusOr<std::unique_ptr<Recording>> Record(
      absl::FunctionRef<absl::Status(Stream&)> queue) = 0;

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

// While one lives, the arrays that its thread drops are freed in the order of `stream`, and not of
// the streams that allocated them. An array can so end on the stream that uses it last.
class FreeOn {
 public:
  explicit FreeOn(Stream& stream);
  FreeOn(const FreeOn&) = delete;
  ~FreeOn();

 private:
  Stream* const outer_;
};

}  // namespace sparsed
