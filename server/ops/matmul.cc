#include "kernels/ops/matmul.h"

#include <algorithm>

#include "kernels/ops/dense.h"
#include "server/ops/shapes.h"
#include "server/ops/step_length.h"

namespace sparsed {
namespace {

// Up to this order cuBLAS is never chosen, so a graph can hold the step.
constexpr int64_t kMaxRecordableOrder = 16;

// The shape of one matrix of `operand`. Widens `batch` to cover it.
absl::StatusOr<Shape> MatrixShape(const Argument& operand, bool transpose, Shape& batch) {
  if (!IsReal(operand.dtype) || operand.shape.size() < 2 ||
      std::max(operand.shape.end()[-1], operand.shape.end()[-2]) > kMaxDimension) {
    return Mismatch("{} must be a matrix of f32 or f64, or a batch of them, but is {}",
                    operand.label(), Describe(operand));
  }
  const Shape own(operand.shape.begin(), operand.shape.end() - 2);
  if (const Shape others = batch; !Widen(batch, own)) {
    return Mismatch("{} has {} matrices but the batch has {}", operand.label(), FormatShape(own),
                    FormatShape(others));
  }
  Shape shape(operand.shape.end() - 2, operand.shape.end());
  if (transpose) std::swap(shape[0], shape[1]);
  return shape;
}

// The kernels take one matrix or a whole batch, so an operand in between is copied out to the batch
// of `result`.
absl::StatusOr<DeviceArray> OneOrAll(const Value& operand, const Shape& result, Stream& stream) {
  const auto count = [](const Shape& shape) { return CountOf({shape.begin(), shape.end() - 2}); };
  if (count(operand.shape()) == 1 || count(operand.shape()) == count(result)) {
    return operand.values();
  }
  Shape shape = result;
  std::copy(operand.shape().end() - 2, operand.shape().end(), shape.end() - 2);
  SPARSED_RETURN_IF_ERROR(CheckedElementCount(shape).status());
  const MapOperand repeated = Broadcast(operand.values(), operand.shape());
  return Map(Function::kCopy, {&repeated, 1}, operand.values().dtype(), shape, stream);
}

absl::StatusOr<Kernel> Check(const v1::Matmul& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.Dense(op.a(), "A"));
  SPARSED_ASSIGN_OR_RETURN(const Argument b, operands.Dense(op.b(), "B"));
  SPARSED_ASSIGN_OR_RETURN(const bool vendor, WantsVendor(op.algorithm()));
  SPARSED_RETURN_IF_ERROR(CheckSameDType(b, a));
  Shape shape;
  SPARSED_ASSIGN_OR_RETURN(const Shape left, MatrixShape(a, op.transpose_a(), shape));
  SPARSED_ASSIGN_OR_RETURN(const Shape right, MatrixShape(b, op.transpose_b(), shape));
  if (!MayEqual(left[1], right[0])) {
    return Mismatch("{}{} has {} columns but {}{} has {} rows",
                    op.transpose_a() ? "the transpose of " : "", a.label(), left[1],
                    op.transpose_b() ? "the transpose of " : "", b.label(), right[0]);
  }
  const Shape product = {left[0], right[1]};
  SPARSED_RETURN_IF_ERROR(CheckAddend(op.has_c(), "C", op.beta()));
  Argument c;
  if (op.beta() != 0) {
    SPARSED_ASSIGN_OR_RETURN(c, operands.Dense(op.c(), "C"));
    SPARSED_RETURN_IF_ERROR(CheckSameDType(c, a));
    SPARSED_ASSIGN_OR_RETURN(const Shape addend, MatrixShape(c, false, shape));
    if (!MayEqual(addend, product)) {
      return Mismatch("{} has matrices of {} but the products are {}", c.label(),
                      FormatShape(addend), FormatShape(product));
    }
  }
  SPARSED_RETURN_IF_ERROR(CheckResultShape(shape));  // Before its extents are multiplied.
  const MatmulOperands job{CountOf(shape),
                           left[0],
                           right[1],
                           left[1],
                           op.transpose_a(),
                           op.transpose_b(),
                           op.has_alpha() ? op.alpha() : 1,
                           op.beta()};
  shape.insert(shape.end(), product.begin(), product.end());

  const double results = 1.0 * job.count * job.rows * job.columns;
  const auto run = [=, a = a.slot, b = b.slot, c = c.slot](StepContext& step) -> absl::Status {
    SPARSED_RETURN_IF_ERROR(CheckStepLength(results * job.depth, step.stream));
    MatmulOperands filled = job;
    SPARSED_ASSIGN_OR_RETURN(filled.a, OneOrAll(step[a], shape, step.stream));
    SPARSED_ASSIGN_OR_RETURN(filled.b, OneOrAll(step[b], shape, step.stream));
    if (c != kNoSlot) {
      SPARSED_ASSIGN_OR_RETURN(filled.c, OneOrAll(step[c], shape, step.stream));
    }
    SPARSED_ASSIGN_OR_RETURN(filled.result,
                             step.AllocateOutput(0, filled.a.dtype(), ElementCount(shape)));
    SPARSED_RETURN_IF_ERROR((vendor ? VendorMatmul : Matmul)(filled, step.stream));
    step.algorithm = vendor ? "cublas" : MatmulAlgorithm(filled, step.stream.device().backend());
    return step.Return(shape, filled.result);
  };
  // The card does about eight multiply-adds in the time in which it moves a byte.
  const double cost = results * (job.depth / 8.0 + 8) + a.bytes() + b.bytes();
  return InPlace({{ValueType::Dense(a.dtype, shape)},
                  run,
                  !vendor && std::max({job.rows, job.columns, job.depth}) <= kMaxRecordableOrder,
                  BoundedCost(cost)});
}

const Registration<v1::Matmul> kMatmul({"result"}, Check);

}  // namespace
}  // namespace sparsed
