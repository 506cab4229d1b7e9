#pragma once

#include <cuda_runtime_api.h>

namespace sparsed::cuda {

// Runs an empty kernel on the current GPU, and waits for it. Every kernel is built for the same
// cards, so this fails if the build has no code for this one, or the driver cannot compile its PTX.
cudaError_t RunProbeKernel();

}  // namespace sparsed::cuda
