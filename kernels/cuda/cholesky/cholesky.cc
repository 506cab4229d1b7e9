#include "kernels/cuda/cholesky/cholesky.h"

#include "kernels/cuda/cholesky/launch.h"
#include "kernels/vendor/cholesky.h"

namespace sparsed::cuda {

absl::Status Cholesky(const CholeskyOperands& operands, Stream& stream) {
  if (!IsFused(operands)) {
    return vendor::Cholesky(operands, vendor::Pieces::kUniform, stream);
  }
  return operands.job == CholeskyJob::kInverse ? LaunchInverse(operands, stream)
                                               : LaunchFactorOrSolve(operands, stream);
}

}  // namespace sparsed::cuda
