#include "benchmarks/bare_peer.h"

namespace sparsed::bench {

__global__ void Nothing() {}

void LaunchNothing(cudaStream_t stream) { Nothing<<<1, 1, 0, stream>>>(); }

}  // namespace sparsed::bench
