// A choice of places along one axis of an array or a matrix.
#pragma once

#include "kernels/sparse/csr.h"

namespace sparsed {

// Most kernels trust them, so an array from outside must come through CheckIndices
// (kernels/ops/take.h).
struct Indices {
  static Indices Range(int64_t start, int64_t count, int64_t step = 1) {
    return {.count = count, .start = start, .step = step, .rising = step > 0};
  }

  int64_t count = 0;
  DeviceArray array;  // i32 or i64.
  int64_t extent = 0;
  // Whether a negative one counts back from `extent`.
  bool wrap_negative = false;
  // Without an array, index i is start + i * step.
  int64_t start = 0;
  int64_t step = 1;
  // Whether each is known to be above the one before.
  bool rising = false;
};

class IndicesView {
 public:
  explicit IndicesView(const Indices& indices)
      : array_(indices.array),
        is_range_(indices.array.empty()),
        extent_(indices.extent),
        wrap_(indices.wrap_negative ? indices.extent : 0),
        start_(indices.start),
        step_(indices.step) {}

  SPARSED_HOST_DEVICE int64_t operator[](int64_t i) const {
    if (is_range_) return start_ + i * step_;
    const int64_t index = array_[i];
    return index < 0 ? index + wrap_ : index;
  }
  // Of an element of this view.
  SPARSED_HOST_DEVICE bool IsInside(int64_t index) const {
    return is_range_ || (index >= 0 && index < extent_);
  }

 private:
  OffsetsView array_;
  bool is_range_;
  int64_t extent_;
  int64_t wrap_;
  int64_t start_;
  int64_t step_;
};

}  // namespace sparsed
