// dot, norm and sum.
#include "kernels/ops/dense.h"
#include "server/exec/operation.h"

namespace sparsed {
namespace {

Kernel ToScalar(Reduction reduction, const Argument& x, const Argument& y) {
  const auto run = [reduction, x = x.slot, y = y.slot](StepContext& step) {
    return step.Return({}, Reduce(reduction, step[x].values(), step[y].values(), step.stream));
  };
  return {{ValueType::Dense(x.dtype, {})}, run};
}

absl::StatusOr<Kernel> CheckDot(const v1::Dot& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.Dense(op.x(), "x"));
  SPARSED_ASSIGN_OR_RETURN(const Argument y, operands.Dense(op.y(), "y"));
  if (x.dtype == DType::kI32) return Mismatch("{} is i32: cast it first", x.label());
  SPARSED_RETURN_IF_ERROR(CheckSameDType(x, y));
  SPARSED_RETURN_IF_ERROR(CheckSameShape(x, y));
  return ToScalar(Reduction::kDot, x, y);
}

absl::StatusOr<Kernel> CheckNorm(const v1::Norm& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.Dense(op.x(), "x"));
  if (x.dtype == DType::kI32) return Mismatch("{} is i32: cast it first", x.label());
  switch (op.kind()) {
    case v1::NORM_KIND_UNSPECIFIED:
    case v1::NORM_KIND_L2: return ToScalar(Reduction::kEuclidean, x, x);
    case v1::NORM_KIND_L1: return ToScalar(Reduction::kMagnitudes, x, x);
    case v1::NORM_KIND_MAX: return ToScalar(Reduction::kLargest, x, x);
    default: return Invalid("there is no norm {}", static_cast<int>(op.kind()));
  }
}

absl::StatusOr<Kernel> CheckSum(const v1::Sum& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.Dense(op.x(), "x"));
  if (!op.has_axis()) return ToScalar(Reduction::kSum, x, x);
  const int64_t rank = std::ssize(x.shape);
  if (op.axis() < -rank || op.axis() >= rank) {
    return Mismatch("{} is {}, and has no axis {}", x.label(), Describe(x), op.axis());
  }
  const auto summed = x.shape.begin() + (op.axis() + rank) % rank;
  const ReducedAxis axis{CountOf({x.shape.begin(), summed}), *summed,
                         CountOf({summed + 1, x.shape.end()})};
  Shape shape(x.shape.begin(), summed);
  shape.insert(shape.end(), summed + 1, x.shape.end());
  const auto run = [x = x.slot, axis, shape](StepContext& step) {
    return step.Return(shape, SumAlong(step[x].values(), axis, step.stream));
  };
  return Kernel{{ValueType::Dense(x.dtype, shape)}, run};
}

const Registration<v1::Dot> kDot({"result"}, CheckDot);
const Registration<v1::Norm> kNorm({"result"}, CheckNorm);
const Registration<v1::Sum> kSum({"result"}, CheckSum);

}  // namespace
}  // namespace sparsed
