// The block-sparse products as cuBLAS products on the whole weight, zeros included.
#pragma once

#include "kernels/blocksparse/plan.h"

namespace sparsed::cuda {

// cuBLAS may split only sums whose length is a multiple of this. Version 13.0 can lose the last
// terms of one that it splits unevenly: seen in f16 and bf16 with 4,097 of them.
inline constexpr int64_t kCublasSplitDepth = 64;

// The dense products alone, summed in f32 into the type of `to`, which is that of `x` or f32. They
// read no other array of the operands than `x` and `dy`. No extent is zero.
absl::Status DenseProduct(const BsrPattern& pattern, const DeviceArray& dense_weight,
                          const BsmmOperands& operands, const DeviceArray& to, Stream& stream);
absl::Status DenseGradient(const BsrPattern& pattern, const SddmmOperands& operands,
                           const DeviceArray& to, Stream& stream);

// The whole operations, with the dense weight and the sums in scratch. mma::Repair must follow the
// first.
absl::Status MaskedBsmm(const BsrPattern& pattern, const BsmmOperands& operands, Stream& stream);
absl::Status MaskedSddmm(const BsrPattern& pattern, const SddmmOperands& operands, Stream& stream);

}  // namespace sparsed::cuda
