// A dense product, sampled at the entries of a sparse pattern.
#pragma once

#include "kernels/runtime/portable_kernel.h"
#include "kernels/sparse/csr.h"

namespace sparsed {

// Sets values[e] to the dot product of row i of `u` and row j of `v`, for each entry e at (i, j).
// All three are f32 or all f64, and both matrices are row-major with `width` columns. The order of
// a sum depends on the width and the backend alone. Does not wait.
SPARSED_PORTABLE_KERNEL(absl::Status, SampleProduct,
                        (const CsrPattern& pattern, const DeviceArray& u, const DeviceArray& v,
                         int64_t width, const DeviceArray& values, Stream& stream),
                        (pattern, u, v, width, values, stream));

}  // namespace sparsed
