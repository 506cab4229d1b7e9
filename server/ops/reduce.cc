// dot, norm and sum.
#include "kernels/ops/dense.h"
#include "proto/cpp/arrays.h"
#include "server/plan/operation.h"

namespace sparsed {
namespace {

Kernel ToScalar(Reduction reduction, const Argument& x, const Argument& y) {
  const auto run = [reduction, x = x.slot, y = y.slot](StepContext& step) {
    return step.Return({}, Reduce(reduction, step[x].values(), step[y].values(), step.stream));
  };
  return {{ValueType::Dense(x.dtype, {})}, run};
}

absl::Status CheckFloatingPoint(const Argument& x) {
  if (IsFloatingPoint(x.dtype)) return absl::OkStatus();
  return Mismatch("{} is {}: cast it first", x.label(), DTypeName(x.dtype));
}

absl::StatusOr<Kernel> CheckDot(const v1::Dot& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.Dense(op.x(), "x"));
  SPARSED_ASSIGN_OR_RETURN(const Argument y, operands.Dense(op.y(), "y"));
  SPARSED_RETURN_IF_ERROR(CheckFloatingPoint(x));
  SPARSED_RETURN_IF_ERROR(CheckSameDType(x, y));
  SPARSED_RETURN_IF_ERROR(CheckSameShape(x, y));
  return ToScalar(Reduction::kDot, x, y);
}

absl::StatusOr<Kernel> CheckNorm(const v1::Norm& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.Dense(op.x(), "x"));
  SPARSED_RETURN_IF_ERROR(CheckFloatingPoint(x));
  switch (op.kind()) {
    case v1::NORM_KIND_UNSPECIFIED:
    case v1::NORM_KIND_L2: return ToScalar(Reduction::kEuclidean, x, x);
    case v1::NORM_KIND_L1: return ToScalar(Reduction::kMagnitudes, x, x);
    case v1::NORM_KIND_MAX: return ToScalar(Reduction::kLargest, x, x);
    default: return Invalid("there is no norm {}", static_cast<int>(op.kind()));
  }
}

absl::StatusOr<DType> SumDType(const v1::Sum& op, const Argument& x) {
  const DType own = x.dtype == DType::kBool ? DType::kI64 : x.dtype;
  SPARSED_ASSIGN_OR_RETURN(const DType dtype, FromMessage(op.dtype(), own));
  if (dtype == own || (IsInteger(own) && IsInteger(dtype))) return dtype;
  return Mismatch("{} is {}, and its sum cannot be {}: cast it first", x.label(),
                  DTypeName(x.dtype), DTypeName(dtype));
}

absl::StatusOr<Kernel> CheckSum(const v1::Sum& op, const Operands& operands) {
  SPARSED_ASSIGN_OR_RETURN(const Argument x, operands.Dense(op.x(), "x"));
  SPARSED_ASSIGN_OR_RETURN(const DType dtype, SumDType(op, x));
  const int64_t rank = std::ssize(x.shape);
  if (op.has_axis() && (op.axis() < -rank || op.axis() >= rank)) {
    return Mismatch("{} is {}, and has no axis {}", x.label(), Describe(x), op.axis());
  }
  const auto first = x.shape.begin() + (op.has_axis() ? (op.axis() + rank) % rank : 0);
  const auto last = op.has_axis() ? first + 1 : x.shape.end();
  const ReducedAxis axis{CountOf({x.shape.begin(), first}), CountOf({first, last}),
                         CountOf({last, x.shape.end()})};
  Shape shape(x.shape.begin(), first);
  shape.insert(shape.end(), last, x.shape.end());
  const auto run = [x = x.slot, axis, dtype, shape](StepContext& step) {
    return step.Return(shape, SumAlong(step[x].values(), axis, dtype, step.stream));
  };
  return Kernel{
      {ValueType::Dense(dtype, shape)}, run, !SumMayOverflow(x.dtype, axis.length, dtype)};
}

const Registration<v1::Dot> kDot({"result"}, CheckDot);
const Registration<v1::Norm> kNorm({"result"}, CheckNorm);
const Registration<v1::Sum> kSum({"result"}, CheckSum);

}  // namespace
}  // namespace sparsed
