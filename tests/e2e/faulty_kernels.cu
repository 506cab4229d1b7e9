#include "kernels/runtime/cuda/stream.h"
#include "tests/e2e/faulty_kernels.h"

namespace sparsed::test {
namespace {

__global__ void Write(int* nowhere) { *nowhere = 1; }

// It ends by itself after a minute, so that a watchdog that fails does not cost a shared machine
// its GPU.
__global__ void Spin() {
  for (int millisecond = 0; millisecond < 60'000; ++millisecond) __nanosleep(1'000'000);
}

}  // namespace

void WriteOutOfBounds(Stream& stream) { Write<<<1, 1, 0, cuda::Native(stream)>>>(nullptr); }

void Hang(Stream& stream) { Spin<<<1, 1, 0, cuda::Native(stream)>>>(); }

}  // namespace sparsed::test
