// Declares a kernel for both backends, and picks the one to call.
#pragma once

#include "kernels/runtime/device.h"

// Makes the same declarations in the namespaces cpu and cuda.
#define SPARSED_DECLARE_FOR_BOTH_BACKENDS(...) \
  namespace cpu {                              \
  __VA_ARGS__                                  \
  }                                            \
  namespace cuda {                             \
  __VA_ARGS__                                  \
  }

// Evaluates cpu::call or cuda::call, whichever belongs to the stream's device.
#ifdef SPARSED_WITH_CUDA
#define SPARSED_DISPATCH(stream, ...) \
  ((stream).device().backend() == Backend::kCuda ? cuda::__VA_ARGS__ : cpu::__VA_ARGS__)
#else
#define SPARSED_DISPATCH(stream, ...) cpu::__VA_ARGS__
#endif
