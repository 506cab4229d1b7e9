// The entry points that kernels/ops/sparse.h declares. See kernels/runtime/portable_kernel.h.
#define SPARSED_DEFINE_ENTRY_POINTS
#include "kernels/ops/sparse.h"
