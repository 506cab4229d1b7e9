// CUDA's errors as absl::Status.
#pragma once

#include <cuda_runtime_api.h>

#include "kernels/core/status.h"

namespace sparsed::cuda {

// RESOURCE_EXHAUSTED when memory ran out, UNAVAILABLE when the process can never use the GPU again,
// and otherwise INTERNAL. `call` says what failed.
absl::Status Failure(cudaError_t error, const char* call);

inline absl::Status Check(cudaError_t error, const char* call) {
  return error == cudaSuccess ? absl::OkStatus() : Failure(error, call);
}

}  // namespace sparsed::cuda

#define SPARSED_CUDA_TRY(...) \
  SPARSED_RETURN_IF_ERROR(::sparsed::cuda::Check((__VA_ARGS__), #__VA_ARGS__))
