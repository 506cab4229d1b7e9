// The inverses of the square blocks along a matrix's diagonal. Blocks of one are Jacobi's.
#pragma once

#include "kernels/solvers/linear_system.h"

namespace sparsed {

// A method may fuse it into its own passes with BlockJacobiRow, in place of calling Apply.
class BlockJacobi final : public LinearOperator {
 public:
  static constexpr int kMaxBlockSize = 32;

  // `weights` are those of `a`. With blocks of one it shares them, and does no work. Otherwise it
  // waits for the stream, and its inverses are exactly symmetric. A block that is not positive
  // definite is no error.
  static absl::StatusOr<BlockJacobi> Invert(const Csr& a, const RowWeights& weights, int block_size,
                                            Stream& stream);
  // For blocks of any kind, with partial pivoting. One that is singular is replaced by its part of
  // `inverse_diagonal`. Waits for the stream.
  static absl::StatusOr<BlockJacobi> InvertAny(const Csr& a, const DeviceArray& inverse_diagonal,
                                               int block_size, Stream& stream);
  static BlockJacobi OfDiagonal(const DeviceArray& inverse_diagonal) {
    return {inverse_diagonal.size(), 1, inverse_diagonal, -1};
  }

  int64_t rows() const override { return rows_; }
  int64_t bytes() const override { return inverses_.bytes(); }
  absl::StatusOr<DeviceArray> Apply(const DeviceArray& x, const DeviceArray& result, int width,
                                    Stream& stream) const override;

  int block_size() const { return block_size_; }
  // Each column by column. In larger blocks than one, the identity fills the last.
  const DeviceArray& inverses() const { return inverses_; }
  // The first row of the first block that is not positive definite and finite, or -1.
  int64_t failed_row() const { return failed_row_; }

 private:
  BlockJacobi(int64_t rows, int block_size, DeviceArray inverses, int64_t failed_row)
      : rows_(rows),
        block_size_(block_size),
        inverses_(std::move(inverses)),
        failed_row_(failed_row) {}

  int64_t rows_;
  int block_size_;
  DeviceArray inverses_;
  int64_t failed_row_;
};

// One element of the product with `x`, a column whose elements lie `stride` apart. Neighbouring
// rows read neighbouring elements of an inverse.
template <typename T, typename Value>
SPARSED_HOST_DEVICE T BlockJacobiRow(const Value* inverses, int block_size, int64_t rows,
                                     int64_t row, const T* x, int stride) {
  const int within = static_cast<int>(row) % block_size;
  const int64_t first = row - within;
  const Value* inverse = inverses + first * block_size + within;
  const int count = static_cast<int>(rows - first < block_size ? rows - first : block_size);
  x += first * stride;
  T sum = 0;
  for (int i = 0; i < count; ++i) sum += inverse[i * block_size] * x[i * stride];
  return sum;
}

}  // namespace sparsed
