// What an iterative solver needs of a square matrix.
#pragma once

#include <cstdint>

#include "kernels/runtime/device.h"

namespace sparsed {

// Some neighbouring columns of a row-major matrix that has `stride` of them.
struct ColumnRange {
  int64_t stride = 1;
  int64_t first = 0;
  int width = 1;
};

// Its calls queue their work on `stream`, and no column has an effect on another.
class LinearOperator {
 public:
  virtual ~LinearOperator() = default;

  virtual int64_t rows() const = 0;
  // What one product reads beside its vectors.
  virtual int64_t bytes() const = 0;

  // result = A x, for row-major matrices of `width` columns. For one column it may return f64 terms
  // whose sum is x . result, if it has them at little cost. Otherwise the array is empty.
  virtual absl::StatusOr<DeviceArray> Apply(const DeviceArray& x, const DeviceArray& result,
                                            int width, Stream& stream) const = 0;

  // result = b - A x on a range of the columns of b and x, summed in f64 whatever their type.
  // `result` is f64, and has those columns alone.
  virtual absl::Status Residual(const DeviceArray& b, const DeviceArray& x,
                                const ColumnRange& columns, const DeviceArray& result,
                                Stream& stream) const = 0;
};

// What a solver takes from a matrix's diagonal: the inverses of the square blocks along it, of
// which those of one are Jacobi's, and a weight for each row.
struct Preconditioner {
  static constexpr int kLargestBlock = 32;

  int64_t bytes() const { return inverses.bytes() + weights.bytes(); }

  int block_size = 0;  // Zero for no preconditioner.
  // Each exactly symmetric. In larger blocks than one, the identity fills the last and stands in
  // for empty rows.
  DeviceArray inverses;
  // The first row of the first block that is not positive definite and finite, or -1.
  int64_t failed_row = -1;
  // One over each row's diagonal entry, or over its largest if that is zero; only the magnitude
  // counts. Zero for an empty row. There are none if all are equal, or if `inverses` are the same.
  DeviceArray weights;
  int64_t empty_row = -1;  // The first that holds nothing but zeros, or -1.
};

// The first rows of each kind, or the number of rows.
struct DiagonalSummary {
  int64_t not_positive;  // Of those that are not empty.
  int64_t empty;
  int64_t unlike_first;
};

// Entry (row, column) of a matrix and its mirror image, which is zero if it is not stored.
struct Asymmetry {
  int64_t row = 0;
  int64_t column = 0;
  double value = 0;
  double mirrored = 0;
};

}  // namespace sparsed
