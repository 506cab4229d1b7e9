// The Cholesky factor, inverse and solve on batches of symmetric positive definite matrices.
#pragma once

#include "kernels/batched/cholesky_operands.h"
#include "kernels/runtime/device.h"

namespace sparsed {

// Queues the job on `stream`. A matrix that fails is no error: `info` reports it. Arrays of the
// wrong type or size are INVALID_ARGUMENT.
//
// On a GPU, orders up to 256 take one kernel of ours, which does not wait. Above order 128 it may
// take scratch from the stream. Larger orders go to cuSOLVER, also with scratch. Either way a
// matrix's bits depend neither on its place in the batch nor on the batch's size.
absl::Status Cholesky(const CholeskyOperands& operands, Stream& stream);

// The same through cuSOLVER and cuBLAS at any order, for comparison, with no promise about bits.
// Fails with FAILED_PRECONDITION on the CPU backend.
absl::Status VendorCholesky(const CholeskyOperands& operands, Stream& stream);

// A short name, for people, of the algorithm that Cholesky runs.
const char* CholeskyAlgorithm(const CholeskyOperands& operands, Backend backend);

// Waits for the stream and sums up the `info` of a batch.
absl::StatusOr<CholeskyFailures> CountFailures(const DeviceArray& info, Stream& stream);

}  // namespace sparsed
