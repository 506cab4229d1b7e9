// A CUDA stream as a Stream.
#pragma once

#include <memory>

#include "kernels/core/device.h"
#include "kernels/cuda/runtime/error.h"
#include "kernels/cuda/runtime/owned.h"

namespace sparsed::cuda {

class CudaDevice;

// Device memory that belongs to one stream for life, so that a small kernel can combine its blocks'
// results without an allocation, a memset or a second launch.
struct Workspace {
  static constexpr int kSlots = 2048;

  unsigned int ticket;  // Zero between kernels: the last block to draw one resets it.
  double slots[kSlots];
};

class CudaStream final : public Stream {
 public:
  static absl::StatusOr<std::shared_ptr<Stream>> Create(CudaDevice& device);
  explicit CudaStream(CudaDevice& device);
  ~CudaStream() override;

  // Also makes the stream's GPU the calling thread's current one.
  cudaStream_t native() const;
  Workspace* workspace() const { return workspace_; }

  absl::Status CopyToDevice(void* to, const void* from, int64_t bytes) override;
  absl::Status CopyToHost(void* to, const void* from, int64_t bytes) override;
  absl::Status Copy(void* to, const void* from, int64_t bytes) override;
  absl::Status Zero(void* to, int64_t bytes) override;
  absl::Status Synchronize() override;

 private:
  absl::StatusOr<void*> AllocateBytes(int64_t bytes) override;
  void FreeBytes(void* data) override;

  CudaDevice& gpu_;
  OwnedStream stream_;
  Workspace* workspace_ = nullptr;
};

// `stream` belongs to a CUDA device.
inline CudaStream& AsCuda(Stream& stream) { return static_cast<CudaStream&>(stream); }
inline cudaStream_t Native(Stream& stream) { return AsCuda(stream).native(); }

}  // namespace sparsed::cuda
