#include "kernels/batched/cuda/cholesky/kernel.cuh"

namespace sparsed::cuda {

absl::Status LaunchFactorOrSolve(const CholeskyOperands& operands, Stream& stream) {
  return VisitReal(operands.a.dtype(),
                   [&]<typename T>(T) { return LaunchFused<T, false>(operands, stream); });
}

}  // namespace sparsed::cuda
