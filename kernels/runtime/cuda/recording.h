// Stream::Record, as the capture of a CUDA graph.
#pragma once

#include "kernels/runtime/device.h"

namespace sparsed::cuda {

class CudaDevice;

// The graph's memory is allocated on `stream`, which this waits for.
absl::StatusOr<std::unique_ptr<Recording>> RecordGraph(
    CudaDevice& device, Stream& stream, absl::FunctionRef<absl::Status(Stream&)> queue);

}  // namespace sparsed::cuda
