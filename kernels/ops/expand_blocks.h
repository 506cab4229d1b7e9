// Turns CSR whose entries are dense blocks, as in SciPy's BSR, into an ordinary sparse matrix.
#pragma once

#include "kernels/runtime/device.h"
#include "kernels/sparse/csr.h"

namespace sparsed {

// As Assemble, for `blocks` of `height` rows and `width` columns. It is CSR, and its shape counts
// blocks. The map reads their values one block after another, each row-major.
absl::StatusOr<Assembly> AssembleFromBlocks(const RawPattern& blocks, int64_t height, int64_t width,
                                            Stream& stream);

}  // namespace sparsed
