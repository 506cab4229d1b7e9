#include "kernels/batched/cuda/cholesky/kernel.cuh"

namespace sparsed::cuda {

absl::Status LaunchInverse(const CholeskyOperands& operands, Stream& stream) {
  return VisitReal(operands.a.dtype(),
                   [&]<typename T>(T) { return LaunchFused<T, true>(operands, stream); });
}

}  // namespace sparsed::cuda
