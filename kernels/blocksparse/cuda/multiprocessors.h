// The size of a card, for launches that mean to fill it.
#pragma once

#include "kernels/runtime/cuda/stream.h"

namespace sparsed::cuda {

inline absl::StatusOr<int> CountMultiprocessors(Stream& stream) {
  Native(stream);  // Makes its card the current one.
  int ordinal = 0;
  int count = 0;
  SPARSED_CUDA_TRY(cudaGetDevice(&ordinal));
  SPARSED_CUDA_TRY(cudaDeviceGetAttribute(&count, cudaDevAttrMultiProcessorCount, ordinal));
  return count;
}

}  // namespace sparsed::cuda
