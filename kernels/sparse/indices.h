// A choice of places along one axis of an array or a matrix.
#pragma once

#include "kernels/sparse/csr.h"

namespace sparsed {

// Kernels trust them, so an array from outside must come through CheckIndices (kernels/ops/take.h).
struct Indices {
  static Indices Range(int64_t start, int64_t count, int64_t step = 1) {
    return {.count = count, .start = start, .step = step, .rising = step > 0};
  }

  int64_t count = 0;
  // i32 or i64. A negative one counts back from `extent`.
  DeviceArray array;
  int64_t extent = 0;
  // Without an array, index i is start + i * step.
  int64_t start = 0;
  int64_t step = 1;
  // Whether each is above the one before.
  bool rising = false;
};

class IndicesView {
 public:
  explicit IndicesView(const Indices& indices)
      : array_(indices.array),
        is_range_(indices.array.empty()),
        extent_(indices.extent),
        start_(indices.start),
        step_(indices.step) {}

  SPARSED_HOST_DEVICE int64_t operator[](int64_t i) const {
    if (is_range_) return start_ + i * step_;
    const int64_t index = array_[i];
    return index < 0 ? index + extent_ : index;
  }

 private:
  OffsetsView array_;
  bool is_range_;
  int64_t extent_;
  int64_t start_;
  int64_t step_;
};

}  // namespace sparsed
