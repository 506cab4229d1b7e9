// The two phases of a product: symbolic (C's pattern) and numeric (its values). Long rows are
// products of their own, so they call these again.
#pragma once

#include "kernels/spgemm/cuda/launch.h"

namespace sparsed::cuda::spgemm {

// `a` has at least one row.
absl::StatusOr<CsrPattern> FindPattern(const Rows& a, const CsrPattern& b, SizeCheck check,
                                       Stream& stream);
absl::Status FindValues(const NumericJob& job, Stream& stream);

}  // namespace sparsed::cuda::spgemm
