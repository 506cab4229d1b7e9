#include "kernels/runtime/cuda/error.h"

#include <string_view>

#include "kernels/core/text.h"

namespace sparsed::cuda {
namespace {

// After one of these, every call on the context fails.
bool IsSticky(cudaError_t error) {
  switch (error) {
#if CUDART_VERSION >= 12080
    case cudaErrorContained:
    case cudaErrorTensorMemoryLeak:
#endif
    case cudaErrorAssert:
    case cudaErrorECCUncorrectable:
    case cudaErrorExternalDevice:
    case cudaErrorHardwareStackError:
    case cudaErrorIllegalAddress:
    case cudaErrorIllegalInstruction:
    case cudaErrorInvalidAddressSpace:
    case cudaErrorInvalidPc:
    case cudaErrorLaunchFailure:
    case cudaErrorLaunchTimeout:
    case cudaErrorMisalignedAddress:
    case cudaErrorMpsClientTerminated:
    case cudaErrorNvlinkUncorrectable: return true;
    default: return false;
  }
}

absl::StatusCode CodeOf(cudaError_t error) {
  if (error == cudaErrorMemoryAllocation) return absl::StatusCode::kResourceExhausted;
  return IsSticky(error) ? absl::StatusCode::kUnavailable : absl::StatusCode::kInternal;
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
