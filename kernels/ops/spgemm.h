// The product of two sparse matrices, in two halves: its pattern, and its values on a pattern. Both
// backends give the same bits, in the order that kernels/spgemm/summation_order.h defines, however
// much memory is free. Each call waits for the stream at least once, but may return with work still
// queued.
#pragma once

#include "kernels/runtime/device.h"
#include "kernels/sparse/csr.h"
#include "kernels/spgemm/summation_order.h"

namespace sparsed {

// A * B, with an entry wherever a product falls. A result that cannot fit is refused with
// RESOURCE_EXHAUSTED and its size, before any of it is made.
absl::StatusOr<Csr> Spgemm(const Csr& a, const Csr& b, Stream& stream);

// `check` sees bounds on the size before the bulk of the work, and the exact number of entries
// before they are allocated.
absl::StatusOr<CsrPattern> SpgemmPattern(const CsrPattern& a, const CsrPattern& b, SizeCheck check,
                                         Stream& stream);

// The refusal of Spgemm, for a result with values of this type.
absl::Status CheckProductFits(const ProductSize& size, int64_t rows, DType dtype, Stream& stream);

// A value for each entry of `c`. With Target::kProduct, `c` must be the pattern of this product.
absl::StatusOr<DeviceArray> SpgemmValues(const Csr& a, const Csr& b, const CsrPattern& c,
                                         Target target, Stream& stream);

// About how many products SpgemmValues looks at under a mask. The shapes must fit.
absl::StatusOr<double> CountMaskedProducts(const CsrPattern& a, const CsrPattern& b,
                                           const CsrPattern& mask, Stream& stream);

// cuSPARSE, for comparison; its bits may change from run to run. Fails with FAILED_PRECONDITION on
// the CPU backend, and with INVALID_ARGUMENT on 64-bit offsets.
absl::StatusOr<Csr> VendorSpgemm(const Csr& a, const Csr& b, Stream& stream);

}  // namespace sparsed
