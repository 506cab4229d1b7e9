// What each implementation of sparse matrix-vector multiplication provides.
#pragma once

#include <cstdint>

#include "absl/status/status.h"
#include "kernels/core/device.h"

namespace sparsed {

// result = alpha * A * x + beta * y. The arrays share one type, f32 or f64. x, y and result are
// row-major with `width` columns, at most kMaxDimension. `result` may be `y` but not `x`.
struct SpmvOperands {
  const DeviceArray& values;  // A's, in the pattern's order.
  const DeviceArray& x;
  const DeviceArray& y;  // Never read when beta is zero.
  const DeviceArray& result;
  double alpha = 1;
  double beta = 0;
  int64_t width = 1;
};

// What is worked out once for a pattern, and serves any values on it. It keeps the pattern alive.
// Any number of streams may use a plan at once.
class SpmvPlan {
 public:
  virtual ~SpmvPlan() = default;

  // Queues the product on `stream`. With our own kernels, the same inputs give the same bits.
  virtual absl::Status Multiply(const SpmvOperands& operands, Stream& stream) const = 0;

  // The device memory that the plan holds beside the pattern.
  virtual int64_t bytes() const = 0;

  // A short name for the algorithm, for people.
  virtual const char* name() const = 0;
};

}  // namespace sparsed
