#include "kernels/batched/cuda/card.h"

#include <utility>

#include "kernels/runtime/cuda/stream.h"

namespace sparsed::cuda {

absl::StatusOr<Card> CardOf(Stream& stream) {
  Native(stream);  // Makes its GPU the current one.
  int ordinal = 0;
  SPARSED_CUDA_TRY(cudaGetDevice(&ordinal));
  Card card;
  int major = 0;
  int minor = 0;
  for (const auto& [value, attribute] : {
           std::pair{&card.multiprocessors, cudaDevAttrMultiProcessorCount},
           std::pair{&card.shared_bytes, cudaDevAttrMaxSharedMemoryPerMultiprocessor},
           std::pair{&card.reserved_bytes, cudaDevAttrReservedSharedMemoryPerBlock},
           std::pair{&major, cudaDevAttrComputeCapabilityMajor},
           std::pair{&minor, cudaDevAttrComputeCapabilityMinor},
       }) {
    SPARSED_CUDA_TRY(cudaDeviceGetAttribute(value, attribute, ordinal));
  }
  card.fast_f64 = major <= 10 && minor == 0;  // sm_80, sm_90 and sm_100.
  return card;
}

}  // namespace sparsed::cuda
