// The entry points of kernels/sparse/kernels.h. See kernels/runtime/portable_kernel.h.
#define SPARSED_DEFINE_ENTRY_POINTS
#include "kernels/ops/sparse.h"
