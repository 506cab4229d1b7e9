// What an object holds and a step passes on, and its type.
#pragma once

#include <memory>
#include <string>

#include "kernels/core/shape.h"
#include "kernels/runtime/device_array.h"
#include "server/values/matrix.h"

namespace sparsed {

class ShardedMatrix;

enum class Kind { kDense, kSparse, kBlockSparse };

// An extent, or a number of entries, that depends on data which is not computed yet.
inline constexpr int64_t kUnknown = -1;

struct ValueType {
  Kind kind = Kind::kDense;
  DType dtype = DType::kF64;
  Shape shape;
  // Of a sparse matrix, or the values of a block-sparse one. `order` means nothing while `entries`
  // is unknown.
  int64_t entries = 0;
  UploadOrder order;
  int64_t block_size = 0;
  bool sharded = false;  // Only a sparse matrix can be.

  static ValueType Dense(DType dtype, Shape shape) {
    return {Kind::kDense, dtype, std::move(shape)};
  }
  static ValueType Sparse(DType dtype, Shape shape, int64_t entries) {
    return {Kind::kSparse, dtype, std::move(shape), entries};
  }

  static ValueType BlockSparse(DType dtype, Shape shape, int64_t block_size, int64_t values) {
    return {Kind::kBlockSparse, dtype, std::move(shape), values, {}, block_size};
  }

  bool operator==(const ValueType&) const = default;

  bool known() const;
  // Whether a value of this kind can have elements of that type.
  bool CanHold(DType other) const;
  // The elements of its offsets and indices. It is known.
  int64_t index_count() const;
  // Of its arrays, or 0 if that is unknown.
  int64_t bytes() const;
};

// Whether two extents or shapes are equal, or may yet turn out to be.
inline bool MayEqual(int64_t a, int64_t b) { return a == b || a == kUnknown || b == kUnknown; }
bool MayEqual(const Shape& a, const Shape& b);

// The number of elements, or kUnknown.
int64_t CountOf(const Shape& shape);

// "dense f64 120x8", "sparse f32 120x120", "block-sparse f16 64x96 in blocks of 32".
std::string Describe(const ValueType& type);

// Copies share their memory, which nothing writes once the value is made.
class Value {
 public:
  Value() = default;
  Value(Shape shape, DeviceArray values) : shape_(std::move(shape)), values_(std::move(values)) {}
  explicit Value(std::shared_ptr<const Matrix> matrix);
  explicit Value(std::shared_ptr<const ShardedMatrix> sharded);

  const Shape& shape() const { return shape_; }
  const DeviceArray& values() const { return values_; }
  // Null for a dense value.
  const std::shared_ptr<const Matrix>& matrix() const { return matrix_; }
  // If this is not null, it stands in place of the other two.
  const std::shared_ptr<const ShardedMatrix>& sharded() const { return sharded_; }

  ValueType type() const;

 private:
  Shape shape_;
  DeviceArray values_;
  std::shared_ptr<const Matrix> matrix_;
  std::shared_ptr<const ShardedMatrix> sharded_;
};

}  // namespace sparsed
