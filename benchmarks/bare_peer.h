// What the service suite and its peer agree on.
#pragma once

#include <cuda_runtime_api.h>

#include <cstdint>

namespace sparsed::bench {

inline constexpr int64_t kBulkBytes = 1'000'000'000;
inline constexpr int64_t kBareChunkBytes = 1 << 20;

void LaunchNothing(cudaStream_t stream);

}  // namespace sparsed::bench
