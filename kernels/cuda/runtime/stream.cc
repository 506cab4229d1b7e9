#include "kernels/cuda/runtime/stream.h"

#include "kernels/cuda/runtime/device.h"

namespace sparsed::cuda {

absl::StatusOr<std::shared_ptr<Stream>> CudaStream::Create(CudaDevice& device) {
  auto stream = std::make_shared<CudaStream>(device);
  device.MakeCurrent();
  SPARSED_CUDA_TRY(cudaStreamCreateWithFlags(Out(stream->stream_), cudaStreamNonBlocking));
  SPARSED_ASSIGN_OR_RETURN(void* workspace, stream->AllocateBytes(sizeof(Workspace)));
  stream->workspace_ = static_cast<Workspace*>(workspace);
  SPARSED_RETURN_IF_ERROR(stream->Zero(workspace, sizeof(Workspace)));
  return stream;
}

CudaStream::CudaStream(CudaDevice& device) : Stream(device.shared_from_this()), gpu_(device) {}

CudaStream::~CudaStream() {
  if (workspace_ != nullptr) FreeBytes(workspace_);
}

cudaStream_t CudaStream::native() const {
  gpu_.MakeCurrent();
  return stream_.get();
}

absl::Status CudaStream::CopyToDevice(void* to, const void* from, int64_t bytes) {
  return gpu_.staging().CopyToDevice(to, from, bytes, native());
}

absl::Status CudaStream::CopyToHost(void* to, const void* from, int64_t bytes) {
  return gpu_.staging().CopyToHost(to, from, bytes, native());
}

absl::Status CudaStream::Copy(void* to, const void* from, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  return Check(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault, native()), "cudaMemcpyAsync");
}

absl::Status CudaStream::Zero(void* to, int64_t bytes) {
  if (bytes == 0) return absl::OkStatus();
  return Check(cudaMemsetAsync(to, 0, bytes, native()), "cudaMemsetAsync");
}

absl::Status CudaStream::Synchronize() {
  return Check(cudaStreamSynchronize(native()), "cudaStreamSynchronize");
}

absl::StatusOr<void*> CudaStream::AllocateBytes(int64_t bytes) {
  return gpu_.Allocate(bytes, native());
}

// A free fails only once the context is lost, which the next call on any stream reports.
void CudaStream::FreeBytes(void* data) { cudaFreeAsync(data, native()); }

}  // namespace sparsed::cuda
