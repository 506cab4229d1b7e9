#include "kernels/batched/cuda/cholesky/cholesky.h"

#include "kernels/batched/cuda/cholesky/launch.h"

namespace sparsed::cuda {

absl::Status Cholesky(const CholeskyOperands& operands, Stream& stream) {
  return operands.job == CholeskyJob::kInverse ? LaunchInverse(operands, stream)
                                               : LaunchFactorOrSolve(operands, stream);
}

}  // namespace sparsed::cuda
