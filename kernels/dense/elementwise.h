// The operands of the kernels on dense arrays.
#pragma once

#include <array>
#include <cstdint>

#include "kernels/core/function.h"
#include "kernels/core/shape.h"
#include "kernels/runtime/device_array.h"

namespace sparsed {

// Extents or strides. A shape of lower rank is padded in front.
using Extents = std::array<int64_t, kMaxRank>;

// An array read with strides, in elements, or `number` everywhere if the array is empty.
struct MapOperand {
  DeviceArray array;
  Extents strides = {};
  double number = 0;
};

// What Reduce adds up, or for kLargest takes the largest of.
enum class Reduction { kSum, kDot, kMagnitudes, kLargest, kEuclidean };

// An array as outer x length x inner, for work along its middle axis.
struct AxisSplit {
  int64_t outer = 1;
  int64_t length = 0;
  int64_t inner = 1;
};

}  // namespace sparsed
