#include "kernels/batched/cuda/cholesky/cholesky.h"

#include "kernels/batched/cuda/cholesky/blocked/launch.h"
#include "kernels/batched/cuda/cholesky/launch.h"

namespace sparsed::cuda {

absl::Status Cholesky(const CholeskyOperands& operands, Stream& stream) {
  if (!IsFused(operands)) return LaunchBlocked(operands, stream);
  return operands.job == CholeskyJob::kInverse ? LaunchInverse(operands, stream)
                                               : LaunchFactorOrSolve(operands, stream);
}

}  // namespace sparsed::cuda
