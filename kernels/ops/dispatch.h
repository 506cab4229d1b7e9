// Picks the backend of an operation. Only the .cc files of this folder include it.
#pragma once

#include "kernels/core/device.h"

// Evaluates cpu::call or cuda::call, whichever belongs to the stream's device.
#ifdef SPARSED_WITH_CUDA
#define SPARSED_DISPATCH(stream, ...) \
  ((stream).device().backend() == Backend::kCuda ? cuda::__VA_ARGS__ : cpu::__VA_ARGS__)
#else
#define SPARSED_DISPATCH(stream, ...) cpu::__VA_ARGS__
#endif
