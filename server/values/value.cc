#include "server/values/value.h"

#include <algorithm>

#include "kernels/core/text.h"
#include "server/values/sharded_matrix.h"

namespace sparsed {
namespace {

bool IsKnown(const Shape& shape) { return std::ranges::find(shape, kUnknown) == shape.end(); }

}  // namespace

bool ValueType::known() const { return entries != kUnknown && IsKnown(shape); }

bool ValueType::CanHold(DType other) const {
  if (kind == Kind::kDense) return true;
  return kind == Kind::kSparse ? IsReal(other) : IsBlockType(other);
}

int64_t ValueType::index_count() const {
  if (kind == Kind::kDense) return 0;
  const int64_t size = std::max<int64_t>(block_size, 1);
  return entries / (size * size) + CeilDiv(shape[0], size) + 1;
}

int64_t ValueType::bytes() const {
  if (!known()) return 0;
  if (kind == Kind::kDense) return ElementCount(shape) * SizeOf(dtype);
  if (kind == Kind::kBlockSparse)
    return entries * SizeOf(dtype) + index_count() * SizeOf(DType::kI32);
  return entries * (SizeOf(dtype) + SizeOf(DType::kI32)) +
         (shape[0] + 1) * SizeOf(IndexTypeFor(entries));
}

bool MayEqual(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](int64_t x, int64_t y) { return MayEqual(x, y); });
}

int64_t CountOf(const Shape& shape) { return IsKnown(shape) ? ElementCount(shape) : kUnknown; }

std::string Describe(const ValueType& type) {
  if (type.kind == Kind::kBlockSparse) {
    return fmt::format("block-sparse {} {} in blocks of {}", DTypeName(type.dtype),
                       FormatShape(type.shape), type.block_size);
  }
  return fmt::format("{} {} {}",
                     type.kind == Kind::kDense ? "dense"
                     : type.sharded            ? "sharded"
                                               : "sparse",
                     DTypeName(type.dtype), FormatShape(type.shape));
}

Value::Value(std::shared_ptr<const Matrix> matrix)
    : shape_(matrix->pattern()->shape()), values_(matrix->values()), matrix_(std::move(matrix)) {}

Value::Value(std::shared_ptr<const ShardedMatrix> sharded)
    : shape_(sharded->layout().type.shape), sharded_(std::move(sharded)) {}

ValueType Value::type() const {
  if (sharded_ != nullptr) return sharded_->layout().type;
  if (matrix_ == nullptr) return ValueType::Dense(values_.dtype(), shape_);
  const Pattern& pattern = *matrix_->pattern();
  return {pattern.block_size() == 0 ? Kind::kSparse : Kind::kBlockSparse,
          values_.dtype(),
          shape_,
          values_.size(),
          pattern.upload_order(),
          pattern.block_size()};
}

}  // namespace sparsed
