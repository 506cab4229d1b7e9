#include "kernels/runtime/cuda/stream.h"

#include "kernels/runtime/cuda/device.h"
#include "kernels/runtime/cuda/recording.h"

namespace sparsed::cuda {

absl::Status CudaStream::Open(Priority priority) {
  gpu_.MakeCurrent();
  SPARSED_CUDA_TRY(cudaStreamCreateWithPriority(Out(stream_), cudaStreamNonBlocking,
                                                priority == Priority::kUrgent ? -1 : 0));
  SPARSED_CUDA_TRY(cudaEventCreateWithFlags(Out(awaited_), cudaEventDisableTiming));
  SPARSED_ASSIGN_OR_RETURN(void* workspace, AllocateBytes(sizeof(Workspace)));
  workspace_ = static_cast<Workspace*>(workspace);
  return Zero(workspace, sizeof(Workspace));
}

CudaStream::CudaStream(CudaDevice& device) : Stream(device.shared_from_this()), gpu_(device) {}

CudaStream::~CudaStream() {
  if (workspace_ != nullptr) cudaFreeAsync(workspace_, native());
}

cudaStream_t CudaStream::native() const {
  gpu_.MakeCurrent();
  return stream_.get();
}

absl::Status CudaStream::CopyPiecesToDevice(void* to, std::span<const HostBytes> pieces) {
  return gpu_.staging().CopyToDevice(to, pieces, native());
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

absl::Status CudaStream::WaitFor(Stream& other) {
  SPARSED_CUDA_TRY(cudaEventRecord(awaited_.get(), Native(other)));
  return Check(cudaStreamWaitEvent(native(), awaited_.get()), "cudaStreamWaitEvent");
}

absl::StatusOr<std::unique_ptr<Timestamp>> CudaStream::Stamp() {
  return gpu_.clock().Stamp(native());
}

absl::StatusOr<std::unique_ptr<Recording>> CudaStream::Record(
    absl::FunctionRef<absl::Status(Stream&)> queue) {
  return RecordGraph(gpu_, *this, queue);
}

absl::StatusOr<void*> CudaStream::AllocateBytes(int64_t bytes) {
  return gpu_.Allocate(bytes, native());
}

// A free fails only once the context is lost, which the next call on any stream reports.
void CudaStream::FreeBytes(void* data) { cudaFreeAsync(data, native()); }

}  // namespace sparsed::cuda
