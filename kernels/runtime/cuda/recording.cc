#include "kernels/runtime/cuda/recording.h"

#include <map>

#include "kernels/runtime/cuda/stream.h"

namespace sparsed::cuda {
namespace {

// A graph bakes in addresses, and would own whatever the pool gave out during its capture. This
// stream allocates outside the capture instead, and keeps each block for the graph's life. The
// graph runs in order, so a dropped block can serve a later array.
class CaptureStream final : public CudaStream {
 public:
  CaptureStream(CudaDevice& device, Stream& outside)
      : CudaStream(device), outside_(outside.shared_from_this()) {}

  absl::StatusOr<DeviceArray> Allocate(DType dtype, int64_t size) override {
    if (size <= 0) return outside_->Allocate(dtype, size);
    const int64_t bytes = size * SizeOf(dtype);
    DeviceArray block;
    if (const auto fit = unused_.lower_bound(bytes);
        fit != unused_.end() && fit->first <= 2 * bytes) {
      block = unused_.extract(fit).mapped();
    } else {
      SPARSED_ASSIGN_OR_RETURN(block, outside_->Allocate(dtype, size));
    }
    auto give_back = [this, block, alive = shared_from_this()](std::byte*) {
      unused_.emplace(block.bytes(), block);
    };
    return DeviceArray(dtype, size, {block.data(), std::move(give_back)});
  }

 private:
  const std::shared_ptr<Stream> outside_;
  std::multimap<int64_t, DeviceArray> unused_;
};

class Graph final : public Recording {
 public:
  Graph(std::shared_ptr<Stream> memory, OwnedGraphExec graph)
      : memory_(std::move(memory)), graph_(std::move(graph)) {}

  absl::Status Launch(Stream& stream) const override {
    return Check(cudaGraphLaunch(graph_.get(), Native(stream)), "cudaGraphLaunch");
  }

 private:
  const std::shared_ptr<Stream> memory_;
  const OwnedGraphExec graph_;
};

}  // namespace

absl::StatusOr<std::unique_ptr<Recording>> RecordGraph(
    CudaDevice& device, Stream& stream, absl::FunctionRef<absl::Status(Stream&)> queue) {
  const auto capture = std::make_shared<CaptureStream>(device, stream);
  SPARSED_RETURN_IF_ERROR(capture->Open(Priority::kNormal));
  SPARSED_RETURN_IF_ERROR(capture->Synchronize());

  // Relaxed mode lets this thread allocate, and other threads go about their work.
  SPARSED_CUDA_TRY(cudaStreamBeginCapture(capture->native(), cudaStreamCaptureModeRelaxed));
  absl::Status status = queue(*capture);
  OwnedGraph graph;
  status.Update(Check(cudaStreamEndCapture(capture->native(), Out(graph)), "cudaStreamEndCapture"));
  SPARSED_RETURN_IF_ERROR(status);

  OwnedGraphExec runnable;
  SPARSED_CUDA_TRY(cudaGraphInstantiate(Out(runnable), graph.get(), 0));
  SPARSED_RETURN_IF_ERROR(stream.Synchronize());
  return std::make_unique<Graph>(capture, std::move(runnable));
}

}  // namespace sparsed::cuda
