#include "kernels/cpu/device.h"

#include <cstdlib>
#include <cstring>

#include "kernels/core/parallel.h"
#include "kernels/core/text.h"

namespace sparsed::cpu {
namespace {

class CpuStream final : public Stream {
 public:
  explicit CpuStream(std::shared_ptr<Device> device) : Stream(std::move(device)) {}

  absl::Status CopyToDevice(void* to, const void* from, int64_t bytes) override {
    return Copy(to, from, bytes);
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

  absl::StatusOr<std::shared_ptr<Stream>> CreateStream() override {
    return std::make_shared<CpuStream>(shared_from_this());
  }
};

}  // namespace

std::shared_ptr<Device> OpenDevice(int64_t memory_limit) {
  return std::make_shared<CpuDevice>(memory_limit > 0 ? memory_limit : HostMemoryBytes() / 2);
}

}  // namespace sparsed::cpu
