#pragma once

#include "kernels/runtime/device.h"

namespace sparsed::test {

// Each queues a kernel on a CUDA stream.
void WriteOutOfBounds(Stream& stream);
void Hang(Stream& stream);

}  // namespace sparsed::test
