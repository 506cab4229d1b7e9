#pragma once

#include "kernels/core/csr.h"
#include "kernels/core/linear_operator.h"

namespace sparsed::cuda {

// LinearOperator::Residual for a sparse matrix.
absl::Status Residual(const Csr& a, const DeviceArray& b, const DeviceArray& x,
                      const ColumnRange& columns, const DeviceArray& result, Stream& stream);

}  // namespace sparsed::cuda
