// A CUDA stream as a Stream.
#pragma once

#include <memory>

#include "kernels/runtime/cuda/error.h"
#include "kernels/runtime/cuda/owned.h"
#include "kernels/runtime/device.h"

namespace sparsed::cuda {

class CudaDevice;

// Device memory that belongs to one stream for life, so that a small kernel can combine its blocks'
// results without an allocation, a memset or a second launch.
struct Workspace {
  static constexpr int kSlots = 2048;

  unsigned int ticket;  // Zero between kernels: the last block to draw one resets it.
  // Zero between block-sparse products: one that meets NaN or infinity sets it for its repair.
  unsigned int needs_repair;
  double slots[kSlots];
};

class CudaStream : public Stream {
 public:
  explicit CudaStream(CudaDevice& device);
  ~CudaStream() override;

  // Must succeed before any other call.
  absl::Status Open(Priority priority);

  // Also makes the stream's GPU the calling thread's current one.
  cudaStream_t native() const;
  Workspace* workspace() const { return workspace_; }

  absl::Status CopyPiecesToDevice(void* to, std::span<const HostBytes> pieces) override;
  absl::Status CopyToHost(void* to, const void* from, int64_t bytes) override;
  absl::Status Copy(void* to, const void* from, int64_t bytes) override;
  absl::Status Zero(void* to, int64_t bytes) override;
  absl::Status Synchronize() override;
  absl::Status WaitFor(Stream& other) override;
  absl::StatusOr<std::unique_ptr<Timestamp>> Stamp() override;
  absl::StatusOr<std::unique_ptr<Recording>> Record(
      absl::FunctionRef<absl::Status(Stream&)> queue) override;

 private:
  absl::StatusOr<void*> AllocateBytes(int64_t bytes) override;
  void FreeBytes(void* data) override;

  CudaDevice& gpu_;
  OwnedStream stream_;
  OwnedEvent awaited_;
  Workspace* workspace_ = nullptr;
};

// `stream` belongs to a CUDA device.
inline CudaStream& AsCuda(Stream& stream) { return static_cast<CudaStream&>(stream); }
inline cudaStream_t Native(Stream& stream) { return AsCuda(stream).native(); }

}  // namespace sparsed::cuda
