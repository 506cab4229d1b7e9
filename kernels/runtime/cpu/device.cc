#include "kernels/runtime/cpu/device.h"

#include <algorithm>
#include <chrono>
#include <cstdlib>
#include <cstring>

#include "kernels/core/parallel.h"
#include "kernels/core/text.h"

namespace sparsed::cpu {
namespace {

using Clock = std::chrono::steady_clock;

const Clock::time_point kStart = Clock::now();

class CpuTimestamp final : public Timestamp {
 public:
  double Microseconds() const override { return since_start_.count(); }

 private:
  const std::chrono::duration<double, std::micro> since_start_ = Clock::now() - kStart;
};

// Does its work within each call.
class CpuStream final : public Stream {
 public:
  explicit CpuStream(std::shared_ptr<Device> device) : Stream(std::move(device)) {}

  absl::Status CopyPiecesToDevice(void* to, std::span<const HostBytes> pieces) override {
    auto* next = static_cast<std::byte*>(to);
    for (const HostBytes piece : pieces) next = std::ranges::copy(piece, next).out;
    return absl::OkStatus();
  }
  absl::Status CopyToHost(void* to, const void* from, int64_t bytes) override {
    return Copy(to, from, bytes);
  }
  absl::Status Copy(void* to, const void* from, int64_t bytes) override {
    if (bytes > 0) std::memcpy(to, from, bytes);
    return absl::OkStatus();
  }
  absl::Status Zero(void* to, int64_t bytes) override {
    if (bytes > 0) std::memset(to, 0, bytes);
    return absl::OkStatus();
  }
  absl::Status Synchronize() override { return absl::OkStatus(); }
  absl::Status WaitFor(Stream&) override { return absl::OkStatus(); }
  absl::StatusOr<std::unique_ptr<Timestamp>> Stamp() override {
    return std::make_unique<CpuTimestamp>();
  }
  absl::StatusOr<std::unique_ptr<Recording>> Record(
      absl::FunctionRef<absl::Status(Stream&)>) override {
    return absl::FailedPreconditionError("recording needs the CUDA backend");
  }

 private:
  absl::StatusOr<void*> AllocateBytes(int64_t bytes) override {
    if (void* data = std::malloc(bytes)) return data;
    return absl::ResourceExhaustedError(
        fmt::format("the system has no {} of memory to give", FormatBytes(bytes)));
  }
  void FreeBytes(void* data) override { std::free(data); }
};

class CpuDevice final : public Device {
 public:
  explicit CpuDevice(int64_t memory_limit)
      : Device(Backend::kCpu, fmt::format("CPU, {} threads", CoreCount()), memory_limit) {}

  absl::StatusOr<std::shared_ptr<Stream>> CreateStreamWith(Priority) override {
    return std::make_shared<CpuStream>(shared_from_this());
  }
  absl::StatusOr<std::shared_ptr<void>> Pin(void*, int64_t) override {
    return std::shared_ptr<void>();
  }
  absl::StatusOr<ExportedMemory> AllocateExported(int64_t, Export, Stream&) override {
    return absl::FailedPreconditionError("GPU memory needs the CUDA backend");
  }
};

}  // namespace

std::shared_ptr<Device> OpenDevice(int64_t memory_limit) {
  return std::make_shared<CpuDevice>(memory_limit > 0 ? memory_limit : HostMemoryBytes() / 2);
}

}  // namespace sparsed::cpu
