// spmv and with_values on a sharded matrix. Their operands have passed the usual checks.
#pragma once

#include "server/plan/operation.h"

namespace sparsed {

// `y` has no slot unless beta is not zero. `shape` is the result's.
Kernel ShardedSpmv(const v1::Spmv& op, const Argument& a, const Argument& x, const Argument& y,
                   const Shape& shape);

// `values` is a vector, which with `mapped` is in the order of the upload, or a sparse matrix.
Kernel ShardedWithValues(const Argument& a, const Argument& values, bool mapped);

}  // namespace sparsed
