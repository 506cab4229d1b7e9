// The kernels of SpGEMM that are the same loop on both backends.
#pragma once

#include "kernels/runtime/dispatch.h"
#include "kernels/sparse/csr.h"

namespace sparsed {

// clang-format off
SPARSED_DECLARE_FOR_BOTH_BACKENDS(

// kernels/ops/spgemm.h has the contract.
absl::StatusOr<double> CountMaskedProducts(const CsrPattern& a, const CsrPattern& b,
                                           const CsrPattern& mask, Stream& stream);

)
// clang-format on

}  // namespace sparsed
