#include "server/store/value.h"

#include <algorithm>

#include "kernels/core/text.h"

namespace sparsed {
namespace {

bool IsKnown(const Shape& shape) { return std::ranges::find(shape, kUnknown) == shape.end(); }

}  // namespace

bool ValueType::known() const { return entries != kUnknown && IsKnown(shape); }

int64_t ValueType::bytes() const {
  if (!known()) return 0;
  if (kind == Kind::kDense) return ElementCount(shape) * SizeOf(dtype);
  return entries * (SizeOf(dtype) + SizeOf(DType::kI32)) +
         (shape[0] + 1) * SizeOf(IndexTypeFor(entries));
}

bool MayEqual(const Shape& a, const Shape& b) {
  return std::ranges::equal(a, b, [](int64_t x, int64_t y) { return MayEqual(x, y); });
}

int64_t CountOf(const Shape& shape) { return IsKnown(shape) ? ElementCount(shape) : kUnknown; }

std::string Describe(const ValueType& type) {
  return fmt::format("{} {} {}", type.kind == Kind::kDense ? "dense" : "sparse",
                     DTypeName(type.dtype), FormatShape(type.shape));
}

Value::Value(std::shared_ptr<const Matrix> matrix)
    : shape_{matrix->pattern()->csr().rows, matrix->pattern()->csr().columns},
      values_(matrix->values()),
      matrix_(std::move(matrix)) {}

ValueType Value::type() const {
  if (matrix_ == nullptr) return ValueType::Dense(values_.dtype(), shape_);
  return {Kind::kSparse, values_.dtype(), shape_, values_.size(),
          matrix_->pattern()->upload_order()};
}

}  // namespace sparsed
