// Calls of CUDA's driver. The runtime finds them, so that nothing links the driver's library.
#pragma once

#include <cuda.h>

#include "kernels/runtime/cuda/error.h"

namespace sparsed::cuda {

// The routine as CUDA 12.0 has it. Null if the driver lacks it.
inline void* FindInDriver(const char* name) {
  void* routine = nullptr;
#if CUDART_VERSION >= 12050
  cudaGetDriverEntryPointByVersion(name, &routine, 12000, cudaEnableDefault);
#else
  cudaGetDriverEntryPoint(name, &routine, cudaEnableDefault);
#endif
  return routine;
}

// Makes a routine fail as the runtime's do, whose errors have the driver's numbers.
template <typename... Parameters>
auto WithRuntimeErrors(CUresult (*routine)(Parameters...)) {
  return [routine](Parameters... arguments) {
    return routine == nullptr ? cudaErrorCallRequiresNewerDriver
                              : static_cast<cudaError_t>(routine(arguments...));
  };
}

}  // namespace sparsed::cuda

// The routine is a string by now, since cuda.h turns some names into others by macros.
#define SPARSED_DRIVER_NAMED(name, text) \
  ::sparsed::cuda::WithRuntimeErrors(    \
      reinterpret_cast<decltype(&(name))>(::sparsed::cuda::FindInDriver(text)))

// SPARSED_DRIVER(cuMemRelease)(memory) returns a cudaError_t.
#define SPARSED_DRIVER(name) SPARSED_DRIVER_NAMED(name, #name)

// Calls the routine, and returns its failure as a Status.
#define SPARSED_DRIVER_TRY(name, ...) \
  SPARSED_RETURN_IF_ERROR(            \
      ::sparsed::cuda::Check(SPARSED_DRIVER_NAMED(name, #name)(__VA_ARGS__), #name))
