// The best entries of a sparse product with nearly full rows, which never leaves the chip.
#pragma once

#include "kernels/topk/kernels.h"

namespace sparsed::cuda {

// Whether BestInWindows can take these rows, and would be faster than their whole product.
bool SuitsWindows(const RowBlock& block, const Csr& b, int64_t k);

// The k largest entries of each row of a * b among those whose magnitude is not `threshold` or
// less, with the bits of Spgemm. No row of `a` has more than `longest` entries. It holds about
// `max_candidates` entries on the way, or k for each row if that is more. Waits.
absl::StatusOr<Csr> BestInWindows(const Csr& a, int64_t longest, const Csr& b, int64_t k,
                                  int64_t max_candidates, double threshold, Stream& stream);

}  // namespace sparsed::cuda
