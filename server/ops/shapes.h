// What the checks of several operations work out about shapes. Any extent may be kUnknown.
#pragma once

#include "kernels/dense/elementwise.h"
#include "server/plan/operation.h"

namespace sparsed {

// Widens `shape` to cover `other` as NumPy broadcasts, or returns false.
bool Widen(Shape& shape, const Shape& other);

// The neighbouring axes from `first` to before `last`.
struct Axes {
  // One axis of `x`, where -1 is the last.
  static absl::StatusOr<Axes> One(const Argument& x, int axis);

  Shape Of(const Shape& shape) const { return {shape.begin() + first, shape.begin() + last}; }
  // `shape` with `extents` in their place.
  Shape Replace(const Shape& shape, const Shape& extents) const;
  AxisSplit Split(const Shape& shape) const;

  int64_t first = 0;
  int64_t last = 0;
};

// A kernel whose result is sparse, with a pattern that it makes and about `likely_entries` entries.
// Refuses more rows or columns than a sparse matrix can have.
absl::StatusOr<Kernel> SparseKernel(const ValueType& result, double likely_entries,
                                    std::function<absl::Status(StepContext&)> run);

}  // namespace sparsed
