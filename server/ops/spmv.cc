#include "server/ops/sharded.h"
#include "server/ops/step_length.h"

namespace sparsed {
namespace {

absl::StatusOr<Shape> ResultShape(const Argument& a, const Argument& x, bool transpose) {
  SPARSED_RETURN_IF_ERROR(CheckVectorDType(x, a));
  if (x.shape.empty() || x.shape.size() > 2 || x.shape.back() > kMaxDimension) {
    return Mismatch("{} must be a vector or a matrix of at most {} columns, but is {}", x.label(),
                    kMaxDimension, Describe(x));
  }
  const int64_t inner = a.shape[transpose ? 0 : 1];
  if (!MayEqual(x.shape[0], inner)) {
    return Mismatch("{} has {} rows but {}{} has {} columns", x.label(), x.shape[0],
                    transpose ? "the transpose of " : "", a.label(), inner);
  }
  Shape shape = x.shape;
  shape[0] = a.shape[transpose ? 1 : 0];
  return shape;
}

absl::StatusOr<Kernel> Check(const v1::Spmv& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument a, operands.ShardedOr(&Operands::Sparse, op.a(), "A"));
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.Dense(op.x(), "x"));
  SPARSED_ASSIGN_OR_RETURN(const Shape shape, ResultShape(a, x, op.transpose()));
  SPARSED_ASSIGN_OR_RETURN(const bool vendor, WantsVendor(op.algorithm()));
  if (vendor) SPARSED_RETURN_IF_ERROR(CheckSameDType(x, a));
  SPARSED_RETURN_IF_ERROR(CheckAddend(op.has_y(), "y", op.beta()));
  Argument y;
  if (op.beta() != 0) {
    SPARSED_ASSIGN_OR_RETURN(y, operands.Dense(op.y(), "y"));
    SPARSED_RETURN_IF_ERROR(CheckSameDType(y, x));
    if (!MayEqual(y.shape, shape)) {
      return Mismatch("{} has the shape {} but the product has {}", y.label(), FormatShape(y.shape),
                      FormatShape(shape));
    }
  }
  if (a.sharded && vendor) return Mismatch("{} is sharded, which cuSPARSE cannot take", a.label());
  if (a.sharded) return ShardedSpmv(op, a, x, y, shape);
  const int64_t width = shape.size() == 2 ? shape[1] : 1;

  const auto run = [&op, a = a.slot, x = x.slot, y = y.slot, shape, width,
                    vendor](StepContext& step) -> absl::Status {
    std::shared_ptr<const Matrix> matrix = step[a].matrix();
    SPARSED_RETURN_IF_ERROR(CheckStepLength(1.0 * matrix->values().size() * width, step.stream));
    if (op.transpose()) {
      SPARSED_ASSIGN_OR_RETURN(matrix, matrix->Transpose(step.stream, step.claims));
    }
    SPARSED_ASSIGN_OR_RETURN(const auto plan,
                             matrix->pattern()->Plan(vendor, step.stream, step.claims));
    SPARSED_ASSIGN_OR_RETURN(DeviceArray result,
                             step.AllocateOutput(0, step[x].values().dtype(), ElementCount(shape)));
    const SpmvOperands product{matrix->values(),
                               step[x].values(),
                               y == kNoSlot ? result : step[y].values(),
                               result,
                               op.has_alpha() ? op.alpha() : 1,
                               op.beta(),
                               width};
    SPARSED_RETURN_IF_ERROR(plan->Multiply(product, step.stream));
    step.algorithm = plan->name();
    return step.Return(shape, std::move(result));
  };
  // A is read once, but each further column may cost its values again in gathers. Each row of the
  // result has an offset, and perhaps an element of y.
  const double gathers = 1.0 * std::max<int64_t>(a.entries, 0) * SizeOf(x.dtype) * (width - 1);
  const double cost = a.bytes() + gathers + 20.0 * shape[0] * width + x.bytes();
  Kernel kernel{{ValueType::Dense(x.dtype, shape)}, run, !vendor, BoundedCost(cost)};
  if (op.transpose()) kernel.memory.transposes = {a.slot};
  return InPlace(std::move(kernel));
}

const Registration<v1::Spmv> kSpmv({"y"}, Check);

}  // namespace
}  // namespace sparsed
