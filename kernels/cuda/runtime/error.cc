#include "kernels/cuda/runtime/error.h"

#include <string_view>

#include "kernels/core/text.h"

namespace sparsed::cuda {
namespace {

absl::StatusCode CodeOf(cudaError_t error) {
  switch (error) {
    case cudaErrorMemoryAllocation: return absl::StatusCode::kResourceExhausted;
    // After one of these, every call on the context returns it.
    case cudaErrorAssert:
    case cudaErrorECCUncorrectable:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalAddress:
    case cudaErrorIllegalInstruction:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorLaunchTimeout:
    case cudaErrorMisalignedAddress: return absl::StatusCode::kUnavailable;
    default: return absl::StatusCode::kInternal;
  }
}

}  // namespace

absl::Status Failure(cudaError_t error, const char* call) {
  // CUB and cuSPARSE would otherwise report this error again, from an innocent later call.
  cudaGetLastError();
  const std::string_view text = call;
  return {CodeOf(error),
          fmt::format("{}: {}", text.substr(0, text.find('(')), cudaGetErrorString(error))};
}

}  // namespace sparsed::cuda
