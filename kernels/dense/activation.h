// The functions that a block-sparse product can apply to its result, and their derivatives.
#pragma once

#include <cmath>

#include "kernels/core/host_device.h"

namespace sparsed {

enum class Activation { kNone, kRelu, kGelu };

// T is float or double throughout, and each function takes NaN to NaN.

template <typename T>
SPARSED_HOST_DEVICE T Relu(T x) {
  return x < 0 ? T{0} : x;
}

// Zero at zero, as in PyTorch.
template <typename T>
SPARSED_HOST_DEVICE T ReluDerivative(T x) {
  if (std::isnan(x)) return x;
  return x > 0 ? T{1} : T{0};
}

// The standard normal distribution function. erfc keeps its accuracy far below zero.
template <typename T>
SPARSED_HOST_DEVICE T NormalCdf(T x) {
  constexpr T kRootOfHalf = 0.70710678118654752440;
  return std::erfc(-x * kRootOfHalf) / 2;
}

// The exact form, x * NormalCdf(x), which is torch.nn.GELU's default. Zero at minus infinity.
template <typename T>
SPARSED_HOST_DEVICE T Gelu(T x) {
  const T cdf = NormalCdf(x);
  return cdf == 0 ? -T{0} : x * cdf;
}

template <typename T>
SPARSED_HOST_DEVICE T GeluDerivative(T x) {
  constexpr T kDensityAtZero = 0.39894228040143267794;
  const T density = kDensityAtZero * std::exp(-x * x / 2);
  return NormalCdf(x) + (density == 0 ? T{0} : x * density);
}

template <typename T>
SPARSED_HOST_DEVICE T Activate(Activation activation, T x) {
  if (activation == Activation::kNone) return x;
  return activation == Activation::kRelu ? Relu(x) : Gelu(x);
}

}  // namespace sparsed
