#include "kernels/cuda/runtime/error.h"

#include <string_view>

#include "kernels/core/text.h"

namespace sparsed::cuda {

absl::Status Failure(cudaError_t error, const char* call) {
  // CUB and cuSPARSE would otherwise report this error again, from an innocent later call.
  cudaGetLastError();
  const std::string_view text = call;
  return {error == cudaErrorMemoryAllocation ? absl::StatusCode::kResourceExhausted
                                             : absl::StatusCode::kInternal,
          fmt::format("{}: {}", text.substr(0, text.find('(')), cudaGetErrorString(error))};
}

}  // namespace sparsed::cuda
