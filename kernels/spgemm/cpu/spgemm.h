// The sparse matrix product on the host. kernels/ops/spgemm.h has the contracts; here neither
// operand is empty, and the caller allocates the values.
#pragma once

#include "kernels/runtime/device.h"
#include "kernels/spgemm/summation_order.h"

namespace sparsed::cpu {

absl::StatusOr<CsrPattern> SpgemmPattern(const CsrPattern& a, const CsrPattern& b, SizeCheck check,
                                         Stream& stream);
absl::Status SpgemmValues(const Csr& a, const Csr& b, const Csr& c, Target target, Stream& stream);

}  // namespace sparsed::cpu
