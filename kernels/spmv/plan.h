// What each implementation of sparse matrix-vector multiplication provides.
#pragma once

#include <cstdint>
#include <optional>
#include <span>
#include <string>

#include "absl/status/statusor.h"
#include "kernels/runtime/device.h"

namespace sparsed {

// result = alpha * A * x + beta * y. The vectors share one type, f32 or f64. A has that type too,
// or with our own kernels f32. The arrays start at multiples of 16 bytes, as all that a Stream
// allocates do. x, y and result are row-major with `width` columns, at most kMaxDimension. `result`
// may be `y` but not `x`.
struct SpmvOperands {
  const DeviceArray& values;  // A's, in the pattern's order.
  const DeviceArray& x;
  const DeviceArray& y;  // Never read when beta and gamma are zero.
  const DeviceArray& result;
  double alpha = 1;
  double beta = 0;
  int64_t width = 1;
  // Our own kernels also add gamma * x, for a square A. A step of a smoother is then one product.
  double gamma = 0;
};

// Calls `visit` with zeros of the types of a product's vectors and of its matrix's values.
template <typename Visitor>
decltype(auto) VisitPrecisions(const DeviceArray& vector, const DeviceArray& values,
                               Visitor&& visit) {
  if (vector.dtype() == DType::kF64 && values.dtype() == DType::kF32) {
    return visit(double{}, float{});
  }
  return VisitReal(vector.dtype(), [&](auto zero) { return visit(zero, zero); });
}

// The ways in which the GPU holds the columns of a matrix. README.md in this folder describes them.
enum class SpmvForm : uint8_t { kRuns, kOffsets, kCsr, kClustered };

// The CPU backend has one layout, and ignores these.
struct SpmvPlanOptions {
  // Gives this form to every tile that can take it, whether or not it pays; kClustered is for the
  // whole matrix. kCsr spares the time and the memory of the analysis.
  std::optional<SpmvForm> form;
  // Runs what cards before Hopper run.
  bool portable = false;
  // Lets the analysis search for a better order of the rows, and for rows that repeat a distant
  // one. That pays only over many products.
  bool thorough = true;
};

struct SpmvLayout {
  std::string summary;      // For people: "88% runs, 12% offsets16".
  int64_t index_bytes = 0;  // What one product reads of A, beside its values.
};

// What is worked out once for a pattern, and serves any values on it. It keeps the pattern alive.
// Any number of streams may use a plan at once.
class SpmvPlan {
 public:
  virtual ~SpmvPlan() = default;

  // Queues the product on `stream`. With our own kernels, the same inputs give the same bits.
  virtual absl::Status Multiply(const SpmvOperands& operands, Stream& stream) const = 0;

  // Queues products that have the same `values` and one column of their type each, and reads A only
  // once if that is faster. Each gets the bits that Multiply gives it. None reads the result of
  // another.
  virtual absl::Status MultiplyTogether(std::span<const SpmvOperands> products,
                                        Stream& stream) const = 0;
  // Whether MultiplyTogether is so much faster that the server should coalesce requests for it.
  virtual bool benefits_from_coalescing() const { return false; }

  // Queues result = A * x for a square A and one column. Returns f64 numbers that add up to the dot
  // product of x and the result.
  virtual absl::StatusOr<DeviceArray> MultiplyAndDot(const DeviceArray& values,
                                                     const DeviceArray& x,
                                                     const DeviceArray& result,
                                                     Stream& stream) const = 0;

  // The device memory that the plan holds beside the pattern.
  virtual int64_t bytes() const = 0;

  // A short name for the algorithm, for people.
  virtual const char* name() const = 0;

  virtual SpmvLayout layout() const = 0;
};

}  // namespace sparsed
