// What the batched kernels' launches need to know of a GPU.
#pragma once

#include "kernels/runtime/device.h"

namespace sparsed::cuda {

struct Card {
  int multiprocessors = 0;
  int shared_bytes = 0;    // Of a multiprocessor.
  int reserved_bytes = 0;  // What the driver takes of them for each thread block.
  bool fast_f64 = false;   // At half the rate of f32, and not a 64th.

  // What each of `resident` thread blocks on a multiprocessor can have.
  int SharedBytesFor(int resident) const { return shared_bytes / resident - reserved_bytes; }
};

// `stream` belongs to a CUDA device. Does not wait.
absl::StatusOr<Card> CardOf(Stream& stream);

}  // namespace sparsed::cuda
