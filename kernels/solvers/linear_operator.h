// What an iterative method multiplies by: a matrix, or a preconditioner.
#pragma once

#include <cstdint>

#include "kernels/primitives/columns.h"
#include "kernels/runtime/device.h"

namespace sparsed {

// A square one. Its calls queue their work on `stream`, and no column has an effect on another.
class LinearOperator {
 public:
  virtual ~LinearOperator() = default;

  virtual int64_t rows() const = 0;
  // What one product reads beside its vectors.
  virtual int64_t bytes() const = 0;
  // Whether a product costs so much that a method should wait to learn if it needs one.
  virtual bool is_costly() const { return false; }

  // result = A x, for row-major matrices of `width` columns. For one column it may return f64 terms
  // whose sum is x . result, if it has them at little cost. Otherwise the array is empty.
  virtual absl::StatusOr<DeviceArray> Apply(const DeviceArray& x, const DeviceArray& result,
                                            int width, Stream& stream) const = 0;
};

// The matrix of a system, against which a solution is checked.
class SystemMatrix : public LinearOperator {
 public:
  // result = b - A x on a range of the columns of b and x, summed in f64 whatever their type.
  // `result` is f64, and has those columns alone.
  virtual absl::Status Residual(const DeviceArray& b, const DeviceArray& x,
                                const ColumnRange& columns, const DeviceArray& result,
                                Stream& stream) const = 0;
};

}  // namespace sparsed
