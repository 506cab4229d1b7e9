// The epilogue of a block-sparse product: adds the bias, applies the activation, and stores.
#pragma once

#include "kernels/blocksparse/plan.h"

namespace sparsed::cuda {

struct Epilogue {
  explicit Epilogue(const BsmmOperands& operands)
      : bias(operands.bias.data()),
        result(operands.result.data()),
        pre_activation(operands.pre_activation.data()),
        outputs(operands.result.size() / operands.samples),
        samples(operands.samples),
        dtype(operands.result.dtype()),
        features(operands.features),
        activation(operands.activation) {}

  const void* bias;  // May be null.
  void* result;
  void* pre_activation;  // May be null.
  int64_t outputs;
  int64_t samples;
  DType dtype;
  FeatureAxis features;
  Activation activation;
  // For a route that multiplies by zeros outside W's blocks: where it tells mma::Repair that a sum
  // is not finite. Otherwise null.
  unsigned* needs_repair = nullptr;
};

}  // namespace sparsed::cuda
