// Dense matrix products on batches.
#pragma once

#include "kernels/batched/matmul_operands.h"
#include "kernels/runtime/device.h"

namespace sparsed {

// Queues the product on `stream`. The same inputs give the same bits, and f32 is never computed in
// a narrower type. Arrays of the wrong type or size are INVALID_ARGUMENT.
//
// On a GPU, small matrices take one kernel of ours, which neither waits nor allocates. Larger ones
// go to cuBLAS, with scratch from the stream.
absl::Status Matmul(const MatmulOperands& operands, Stream& stream);

// cuBLAS at any size, for comparison. Fails with FAILED_PRECONDITION on the CPU backend.
absl::Status VendorMatmul(const MatmulOperands& operands, Stream& stream);

// A short name, for people, of the algorithm that Matmul runs.
const char* MatmulAlgorithm(const MatmulOperands& operands, Backend backend);

}  // namespace sparsed
