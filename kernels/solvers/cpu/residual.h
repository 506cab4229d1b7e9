#pragma once

#include "kernels/solvers/linear_operator.h"
#include "kernels/sparse/csr.h"

namespace sparsed::cpu {

// SystemMatrix::Residual for a sparse matrix.
absl::Status Residual(const Csr& a, const DeviceArray& b, const DeviceArray& x,
                      const ColumnRange& columns, const DeviceArray& result, Stream& stream);

}  // namespace sparsed::cpu
