// The host's cores and memory as a Device. Its streams run work at once, on the calling thread.
#pragma once

#include <cstdint>
#include <memory>

#include "kernels/runtime/device.h"

namespace sparsed::cpu {

// A limit of zero means half of the machine's memory.
std::shared_ptr<Device> OpenDevice(int64_t memory_limit);

}  // namespace sparsed::cpu
